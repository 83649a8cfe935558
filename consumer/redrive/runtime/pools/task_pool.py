"""Runs an `async def` handler's calls on the service's event loop."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from functools import partial
from time import perf_counter
from typing import Any

from redrive.adapters.handlers.event_loop import AsyncRunner, EventLoop, running_loop
from redrive.adapters.handlers.forks import exit_if_forked, forked
from redrive.adapters.handlers.handler import Handler
from redrive.core.model.errors import Category
from redrive.core.model.failure import Fault
from redrive.core.model.work import Call, Faults
from redrive.runtime.pools.thread_pool import QUICK_CALL, Results

# How long a cancelled call may take to end before the service gives up on it.
_CLEAN_UP = 30.0

_HANDED_OVER = Fault(
    Category.TRANSIENT, "CancelledError", "The call outlasted the handover of its partition."
)


class TaskPool:
    """Makes each call in a task of its own, and cancels those that time out.

    It has `ThreadPool`'s methods. `fail` is given any error in the pool itself, which asyncio would only log.
    """

    def __init__(
        self,
        handler: Handler,
        results: Results,
        fail: Callable[[BaseException], None],
        events: AsyncRunner,
    ) -> None:
        self._handler = handler
        self._results = results
        self._fail = fail
        self._events = events
        # A step reads files, logs and runs hooks, so it must not run on an application's loop.
        self._own_loop = events if isinstance(events, EventLoop) else None
        self._unreported: set[Call] = set()
        self._tasks: dict[Call, asyncio.Task[None]] = {}
        self._started: dict[Call, float] = {}
        # Each cancelled call has the result that is reported once it has ended.
        self._cancelled: dict[Call, Faults] = {}
        self._check_posted: float | None = None
        self._closed = False

    def hanging(self, _tolerated: int) -> str | None:
        """Advice for the user, if a cancelled call has not ended, or the loop is too blocked to start one.

        Even one such call blocks its key for ever.
        """
        limit, posted = perf_counter() - self._handler.timeout - _CLEAN_UP, self._check_posted
        if self._started_before(limit) or (posted is not None and posted < limit):
            return "An async handler must not block the event loop, nor swallow its cancellation."
        return None

    def hung_calls(self) -> list[Call]:
        """The calls that are past their timeout and have not been reported."""
        return self._started_before(perf_counter() - self._handler.timeout)

    def cancel(self, call: Call) -> None:
        """Cancel a call. It is reported as a transient failure once it has ended."""
        self._post(self._cancel, call, [_HANDED_OVER] * len(call.deliveries))

    def submit(self, calls: list[Call], running: int) -> None:
        """Start the calls on the event loop."""
        self._unreported.update(calls)
        if running_loop() is self._events.loop:
            self._start(calls)
        else:
            self._post(self._start, calls)

    def expire(self) -> None:
        """Have the event loop cancel the calls that have outlasted their timeout."""
        if self._unreported and self._check_posted is None:
            self._check_posted = perf_counter()
            self._post(self._cancel_overdue)

    def close(self) -> None:
        """Start no more calls. The `AsyncRunner` cancels the remaining tasks when it closes."""
        self._closed = True

    def _started_before(self, limit: float) -> list[Call]:
        return [call for call, started in self._started.copy().items() if started < limit]

    def _post(self, action: Callable[..., None], *arguments: Any) -> None:
        self._events.loop.call_soon_threadsafe(self._guarded, action, *arguments)

    def _guarded(self, action: Callable[..., None], *arguments: Any) -> None:
        try:
            action(*arguments)
        except BaseException as error:
            self._fail(error)

    def _start(self, calls: list[Call]) -> None:
        if self._closed or self._events.is_closed:
            return
        create_task, tasks = self._events.loop.create_task, self._events.tasks
        for call in calls:
            task = create_task(self._work(call), context=Context())
            if call in self._unreported:  # An eager task may have made the call already.
                self._tasks[call] = task
                tasks.add(task)

    async def _work(self, call: Call) -> None:
        try:
            self._started[call] = began = perf_counter()
            faults = None if call in self._cancelled else await self._handler.run_async(call)
            if forked:
                exit_if_forked(failed=bool(faults))
            del self._started[call]
            self._unreported.remove(call)
            self._results.add((call, self._cancelled.pop(call, faults), seconds := perf_counter() - began))
            if self._own_loop:
                # One step serves all the calls that end in this turn of the event loop.
                self._own_loop.before_next_turn(partial(self._results.step, seconds < QUICK_CALL))
            else:
                self._results.wake()
        except BaseException as error:
            self._fail(error)
        if task := self._tasks.pop(call, None):
            self._events.tasks.discard(task)

    def _cancel_overdue(self) -> None:
        self._check_posted = None
        # A handler can cancel a task before its first step. The call then gets a new task.
        unstarted = [call for call in self._tasks.keys() - self._started.keys() if self._tasks[call].done()]
        self._events.tasks.difference_update(map(self._tasks.pop, unstarted))
        self._start(sorted(unstarted, key=lambda call: call.id))
        for call in self.hung_calls():
            self._cancel(call, self._handler.timed_out(call))

    def _cancel(self, call: Call, faults: Faults) -> None:
        # A call is cancelled only once, so that it can clean up. Its key stays blocked until it ends.
        if call in self._unreported and call not in self._cancelled:
            self._cancelled[call] = faults
            if call in self._started:
                self._tasks[call].cancel()
