"""Runs a `def` handler's calls on threads."""

from collections.abc import Callable
from contextvars import Context
from queue import SimpleQueue
from time import perf_counter
from typing import NamedTuple

from redrive.adapters.handlers.forks import exit_if_forked, forked
from redrive.adapters.handlers.handler import Handler
from redrive.adapters.threads import Spawn
from redrive.core.model.work import Call, Result

# When calls are shorter than this, passing work between threads costs more than the calls do.
QUICK_CALL = 0.001


class Results(NamedTuple):
    """How a pool reports. After `add`, it must call `step` or `wake`."""

    add: Callable[[Result], None]
    step: Callable[[bool], None]
    """Steps the engine on this thread, if no other thread does. It is told whether the calls are quick."""
    wake: Callable[[], None]
    """Has the loop's own thread step the engine."""


class ThreadPool:
    """Makes calls on as many threads as there are calls under way.

    A thread cannot be stopped. So a call that outlasts its time limit is reported as failed, its thread is
    replaced, and its result is ignored. A worker that finds no next call steps the engine to get one.
    """

    def __init__(self, handler: Handler, results: Results, spawn: Spawn) -> None:
        self._handler = handler
        self._results = results
        self._spawn = spawn
        self._queue: SimpleQueue[Call | None] = SimpleQueue()
        # A call is reported by whoever removes it from here first: its thread, or `expire`.
        self._started: dict[Call, float] = {}
        self._overdue: set[Call] = set()
        self._threads = 0

    def hanging(self, tolerated: int) -> str | None:
        """Advice for the user, if more than `tolerated` threads are still in calls that have timed out."""
        return (
            "A thread cannot be stopped: give its I/O a timeout." if len(self._overdue) > tolerated else None
        )

    def hung_calls(self) -> list[Call]:
        """None, because a call that hangs has been reported as failed, and has used an attempt."""
        return []

    def cancel(self, call: Call) -> None:
        """Do nothing, because a thread cannot be stopped."""

    def submit(self, calls: list[Call], running: int) -> None:
        """Queue the calls, and make sure that there is a thread for each of the `running` ones."""
        while self._threads < running:
            self._threads += 1
            self._spawn("handler", self._work)
        for call in calls:
            self._queue.put(call)

    def expire(self) -> None:
        """Report the calls that have outlasted their timeout."""
        now = perf_counter()
        for call, started in self._started.copy().items():
            if now - started < self._handler.time_limit:
                continue
            self._overdue.add(call)
            if self._started.pop(call, None) is None:
                self._overdue.discard(call)
            else:
                self._threads -= 1
                self._results.add((call, self._handler.timed_out(call), now - started))
                self._results.wake()

    def close(self) -> None:
        """Have each thread end once it is idle."""
        for _ in range(self._threads):
            self._queue.put(None)

    def _work(self) -> None:
        get, empty, run, started = self._queue.get, self._queue.empty, self._handler.run, self._started
        add, step, wake = self._results
        while (call := get()) is not None:
            started[call] = began = perf_counter()
            # Each call starts with no context variables. Caches in `threading.local` stay with the thread.
            faults = Context().run(run, call)
            if forked:
                exit_if_forked(failed=bool(faults))
            if started.pop(call, None) is None:
                self._overdue.discard(call)
                return  # Another thread has replaced this one.
            add((call, faults, seconds := perf_counter() - began))
            if empty():
                step(seconds < QUICK_CALL)
            else:
                wake()  # The next call may be slow, and this result must not wait for it.
