"""Paces the garbage collector by time instead of by allocations."""

import gc
import os
import time
from typing import Self

_PYTHON_DEFAULTS = (700, 2000)
_THRESHOLD = 50_000
# A collection stops every call. With many calls under way it is slow, so the next one then waits this many
# times as long as it took, and at most this many seconds.
_REST_FACTOR, _MAX_REST = 50, 1.0
# Python 3.12 starts with a few hundred frozen objects. An application's `gc.freeze()` adds thousands.
_FROZEN_BY_PYTHON = 1000

_active: list["PacedCollector"] = []


class PacedCollector:
    """Collects garbage less often under load. Collecting every 700 objects takes a third of the CPU.

    A high threshold alone would let a handler's cycles hold their memory, files and sockets for thousands of
    calls. So `tick` runs the collection that Python would have run by then. A threshold that the user's code
    sets, before or during the `with` block, is left alone.
    """

    def __enter__(self) -> Self:
        self._usual, self._next_at = gc.get_threshold()[0], 0.0
        self._frozen = 0
        if self._usual in _PYTHON_DEFAULTS:
            gc.set_threshold(_THRESHOLD)
            if gc.get_freeze_count() < _FROZEN_BY_PYTHON:
                gc.freeze()  # A full collection would otherwise stop all calls to go through every module.
                self._frozen = gc.get_freeze_count()
        _active.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.remove(self)
        if 0 < gc.get_freeze_count() <= self._frozen:  # A higher count shows the application's own freeze.
            gc.unfreeze()
        self._restore()

    def tick(self) -> None:
        """Call this several times a second."""
        if time.monotonic() >= self._next_at and gc.get_count()[0] > self._usual and self._restore():
            began = time.thread_time()
            # Allocating a container lets Python choose the generation, which `gc.collect` would not.
            _ = set[None]()
            self._next_at = time.monotonic() + min(_REST_FACTOR * (time.thread_time() - began), _MAX_REST)
            if gc.get_threshold()[0] == self._usual:
                gc.set_threshold(_THRESHOLD)

    def _restore(self) -> bool:
        if raised := self._usual in _PYTHON_DEFAULTS and gc.get_threshold()[0] == _THRESHOLD:
            gc.set_threshold(self._usual)
        return raised


def _after_fork_in_child() -> None:
    for collector in _active:
        collector._restore()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
