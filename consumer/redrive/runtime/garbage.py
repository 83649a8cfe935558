"""Paces the garbage collector by time instead of by allocations."""

import gc
import os
from typing import Self

_PYTHON_DEFAULTS = (700, 2000)
_THRESHOLD = 50_000

_active: list["PacedCollector"] = []


class PacedCollector:
    """Collects garbage less often under load. Collecting every 700 objects takes a third of the CPU.

    A high threshold alone would let a handler's cycles hold their memory, files and sockets for thousands of
    calls. So `tick` runs the collection that Python would have run by then. A threshold that the user's code
    sets, before or during the `with` block, is left alone.
    """

    def __enter__(self) -> Self:
        self._usual = gc.get_threshold()[0]
        if self._usual in _PYTHON_DEFAULTS:
            gc.set_threshold(_THRESHOLD)
        _active.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.remove(self)
        self._restore()

    def tick(self) -> None:
        """Call this several times a second."""
        if gc.get_count()[0] > self._usual and self._restore():
            # Allocating a container lets Python choose the generation, which `gc.collect` would not.
            _ = set[None]()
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
