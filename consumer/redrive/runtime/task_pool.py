"""Runs an `async def` handler's calls on the service's event loop."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from time import perf_counter

from redrive.adapters.handlers.handler import Handler
from redrive.core.model.work import Call
from redrive.runtime.thread_pool import QUICK_CALL, Report

# How long a cancelled call may take to end before the service gives up on it.
_CLEAN_UP = 30.0


class TaskPool:
    """Makes calls in asyncio tasks, and cancels those that time out. It has `ThreadPool`'s methods."""

    def __init__(
        self, handler: Handler, report: Report, idle: Callable[[], None], loop: asyncio.AbstractEventLoop
    ) -> None:
        self._handler = handler
        self._report = report
        self._idle = idle
        self._loop = loop
        self._started: dict[Call, tuple[float, asyncio.Task[None]]] = {}
        self._overdue: set[Call] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def hanging(self, _tolerated: int) -> str | None:
        """Advice for the user, if a cancelled call has not ended. Even one blocks its key for ever."""
        limit = perf_counter() - self._handler.timeout - _CLEAN_UP
        if self._started and any(started < limit for started, _ in self._started.copy().values()):
            return "An async handler must not block the event loop, nor swallow its cancellation."
        return None

    def submit(self, calls: list[Call], running: int) -> None:
        if asyncio._get_running_loop() is self._loop:
            self._start(calls)
        else:
            self._loop.call_soon_threadsafe(self._start, calls)

    def expire(self) -> None:
        if self._started:
            self._loop.call_soon_threadsafe(self._cancel_overdue)

    def close(self) -> None:
        """There is nothing to do, because the event loop cancels the remaining tasks when it ends."""

    def _start(self, calls: list[Call]) -> None:
        """Start one task for all the calls. Creating a task costs more than a call that never waits."""
        queue = deque(calls)
        self._spawn(queue)
        if len(queue) > 1:
            self._loop.call_soon(self._spread, queue)

    def _spread(self, queue: deque[Call]) -> None:
        """Give each remaining call its own task. This runs once the first task has had to wait."""
        while queue:
            self._spawn(deque([queue.popleft()]))

    def _spawn(self, queue: deque[Call]) -> None:
        self._tasks.add(self._loop.create_task(self._work(queue), context=Context()))

    async def _work(self, queue: deque[Call]) -> None:
        task, run, started = asyncio.current_task(), self._handler.run_async, self._started
        assert task is not None
        while True:
            call, began = queue.popleft(), perf_counter()
            started[call] = began, task
            faults = await run(call)
            del started[call]
            if call in self._overdue:
                self._overdue.remove(call)
                faults = self._handler.timed_out(call)
            self._report(call, faults, seconds := perf_counter() - began)
            # The task is not reused if this call has left context variables or a cancellation on it.
            if not queue or copy_context() or task.cancelling():
                break
        self._tasks.remove(task)
        if seconds < QUICK_CALL and not (self._tasks or queue):
            self._idle()

    def _cancel_overdue(self) -> None:
        now = perf_counter()
        for call, (started, task) in self._started.items():
            # A call is cancelled only once, so that it can clean up. Its key stays blocked until it ends.
            if now - started >= self._handler.timeout and call not in self._overdue:
                self._overdue.add(call)
                task.cancel()
