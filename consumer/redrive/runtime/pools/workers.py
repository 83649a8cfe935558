"""Holds a pool of workers for each handler, and fails the service when their calls hang."""

from collections.abc import Callable, Mapping

from redrive.adapters.handlers.event_loop import AsyncRunner
from redrive.adapters.handlers.handler import Handler
from redrive.adapters.threads import Spawn
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import Plan
from redrive.core.model.work import Call
from redrive.runtime.pools.task_pool import TaskPool
from redrive.runtime.pools.thread_pool import Results, ThreadPool


class Workers:
    """Passes each call to its handler's pool. Only the thread that steps the engine may use it."""

    def __init__(
        self,
        plan: Plan,
        handlers: Mapping[str, Handler],
        *,
        results: Results,
        fail: Callable[[BaseException], None],
        spawn: Spawn,
        events: AsyncRunner,
    ) -> None:
        self._fail = fail
        self._pools = {
            name: TaskPool(handler, results, fail, events)
            if handler.is_async
            else ThreadPool(handler, results, spawn)
            for name, handler in handlers.items()
        }
        # Even one call that runs on after it was reported could finish out of order, or without its claim.
        self._tolerated = {
            each.name: 0 if plan.waits_for_calls else each.concurrency for each in plan.with_fallbacks
        }
        self._hanging: set[str] = set()

    def submit(self, calls: list[Call], running: Callable[[str], int]) -> None:
        """Start the calls. `running` gives the number of a handler's calls that are under way."""
        for name, pool in self._pools.items():
            if own := calls if len(self._pools) == 1 else [call for call in calls if call.handler == name]:
                pool.submit(own, running(name))

    def cancel(self, call: Call) -> None:
        """Cancel a call, if its handler is async."""
        self._pools[call.handler].cancel(call)

    def expire(self) -> None:
        """Time out the overdue calls, and fail the service if too many of them hang."""
        for name, pool in self._pools.items():
            pool.expire()
            if name not in self._hanging and (cause := pool.hanging(self._tolerated[name])):
                self._hanging.add(name)
                origins = [str(call.deliveries[0].origin) for call in pool.hung_calls()[:5]]
                records = f" Their records include {', '.join(origins)}." if origins else ""
                text = f"Calls of the handler {name} hang past their timeout. {cause}{records}"
                self._fail(RedriveError(text))

    def hung_calls(self) -> list[Call]:
        """The unreported calls that may have failed the service. They must count as crashes."""
        return [call for pool in self._pools.values() for call in pool.hung_calls()] if self._hanging else []

    def close(self) -> None:
        """Start no more calls."""
        for pool in self._pools.values():
            pool.close()
