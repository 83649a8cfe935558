"""Decides which thread steps the engine: the loop's own, or a worker that has run out of calls."""

import threading
import time
from collections.abc import Callable, Sized

from redrive.runtime.inbox import Inbox

# While a worker steps the engine, the loop's thread checks this often that it still does.
_LEAVE_TO_WORKER = 0.005
_WAKE_TOLERANCE = 0.0005


class Stepper:
    """Lets one thread at a time call `step`, which returns whether it has started calls.

    `next_step_in` gives the seconds until a step is due. `results` has the calls' results that await a step.
    """

    def __init__(
        self, step: Callable[[], bool], next_step_in: Callable[[], float], inbox: Inbox, results: Sized
    ) -> None:
        self._step, self._next_step_in = step, next_step_in
        self._inbox, self._results = inbox, results
        self._lock = threading.Lock()
        self._worker_stopped = threading.Event()
        self._worker_steps_until = self._wakes_at = 0.0

    @property
    def is_left_to_worker(self) -> bool:
        """Whether calls are so quick that a worker takes one step after another."""
        return time.monotonic() < self._worker_steps_until

    def step_and_wait(self, longest: Callable[[], float]) -> None:
        """On the loop's thread, take a step. Then wait for an event, but at most for `longest()` seconds."""
        if self.is_left_to_worker:
            # Taking the engine over from the worker would cost two switches between threads for each step.
            self._worker_stopped.wait(_LEAVE_TO_WORKER)
            self._worker_stopped.clear()
            return
        with self._lock:
            self._step()
            wait = min(self._next_step_in(), longest())
            self._wakes_at = time.monotonic() + wait
        self._inbox.wait(wait)

    def step_from_worker(self, is_quick: bool) -> None:
        """A worker steps the engine itself, so that its next call need not wait for two other threads."""
        if not self._lock.acquire(blocking=False):
            self._inbox.wake()
            return
        try:
            goes_on, now = self._step() and is_quick, time.monotonic()
            if goes_on:
                self._worker_steps_until = now + _LEAVE_TO_WORKER
            must_wake = goes_on or now + self._next_step_in() < self._wakes_at - _WAKE_TOLERANCE
        finally:
            self._lock.release()
        # The loop's thread takes over if this worker has no quick call to go on with. It does so too if a
        # result has come meanwhile, because that result's worker has found the engine busy.
        if self._worker_steps_until and (not goes_on or self._results):
            self._worker_steps_until, must_wake = 0, True
            self._worker_stopped.set()
        if must_wake:
            self._inbox.wake()

    def close(self) -> None:
        """Wait for a step that is under way. No worker takes another."""
        self._lock.acquire()
