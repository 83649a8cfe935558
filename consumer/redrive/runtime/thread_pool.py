"""Runs a `def` handler's calls on threads."""

from collections.abc import Callable
from contextvars import Context
from queue import SimpleQueue
from time import perf_counter

from redrive.adapters.handlers.forks import exit_if_forked, forked
from redrive.adapters.handlers.handler import Handler
from redrive.adapters.threads import Spawn
from redrive.core.model.work import Call, Faults

Report = Callable[[Call, Faults, float], None]

# When calls are shorter than this, passing work between threads costs more than the calls do.
QUICK_CALL = 0.001


class ThreadPool:
    """Makes calls on as many threads as there are calls under way.

    A thread cannot be stopped. So a call that outlasts its time limit is reported as failed, its thread is
    replaced, and its result is ignored. A worker calls `idle` when it runs out of quick calls.
    """

    def __init__(self, handler: Handler, report: Report, idle: Callable[[], None], spawn: Spawn) -> None:
        self._handler = handler
        self._report = report
        self._idle = idle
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
                self._report(call, self._handler.timed_out(call), now - started)

    def close(self) -> None:
        """Have each thread end once it is idle."""
        for _ in range(self._threads):
            self._queue.put(None)

    def _work(self) -> None:
        get, empty, run, started = self._queue.get, self._queue.empty, self._handler.run, self._started
        while (call := get()) is not None:
            started[call] = began = perf_counter()
            # Each call starts with no context variables. Caches in `threading.local` stay with the thread.
            faults = Context().run(run, call)
            if forked:
                exit_if_forked(failed=bool(faults))
            if started.pop(call, None) is None:
                self._overdue.discard(call)
                return  # Another thread has replaced this one.
            self._report(call, faults, seconds := perf_counter() - began)
            if seconds < QUICK_CALL and empty():
                self._idle()
