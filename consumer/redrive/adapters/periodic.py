"""Calls a function again and again on one thread."""

import threading
from collections.abc import Callable


class Periodic:
    """Repeats `job`, which returns the number of seconds to wait before its next call.

    The first call comes after `delay` seconds. The owner gives `run` a thread, and so decides what happens
    if the job raises. Any thread may call `wake` and `stop`.
    """

    def __init__(self, job: Callable[[], float], *, delay: float = 0.0) -> None:
        self._job = job
        self._delay = delay
        self._woken = threading.Event()
        self.is_stopped = False
        """A long job can read this to end early."""

    def run(self) -> None:
        """Repeat the job on the calling thread, until `stop` is called or the job raises."""
        seconds = self._delay
        while True:
            self._woken.wait(seconds)
            # This comes before the call, so that a wake during the call is not lost.
            self._woken.clear()
            if self.is_stopped:
                return
            seconds = self._job()

    def wake(self) -> None:
        """Have a call begin now, or as soon as the current one ends. Several wakes may share one call."""
        self._woken.set()

    def stop(self) -> None:
        """Have `run` return after the current call, without waiting for it."""
        self.is_stopped = True
        self._woken.set()
