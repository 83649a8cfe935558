"""Watches one run of a service from outside, so that the run either works or ends by its deadline."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from typing import Any

from redrive.adapters.handlers.event_loop import AsyncRunner, EventLoop
from redrive.adapters.threads import Spawn, Threads
from redrive.config.model import Config
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import Plan
from redrive.runtime.shutdown import Shutdown
from redrive.runtime.startup import Startup
from redrive.runtime.telemetry.monitor import Monitor
from redrive.runtime.telemetry.server import serving

_TICK = 0.1
# A stuck thread fails `/livez` at once. It has this many more seconds to recover before the service stops.
_RECOVERY_TIME = 30.0


@contextmanager
def supervised(
    config: Config,
    plan: Plan,
    levels: list[int],
    shutdown: Shutdown,
    event_loop: Callable[[Spawn], AsyncRunner] = EventLoop,
    *,
    state: Any = None,
    count: bool = False,
) -> Iterator["Supervisor"]:
    """Start the probes and the event loop, which outlive the rest of a run, and yield its supervisor.

    `state` becomes `message.state`, and `count` is passed to the `Monitor`.
    """
    threads = Threads(shutdown.request)
    with ExitStack() as stack:
        stack.callback(shutdown.request)
        monitor = Monitor(config, plan, shutdown, threads, count=count)
        if config.listen is not None:
            # The probes come first, so that a slow start does not look like a dead process.
            stack.enter_context(serving(config.listen, monitor, threads.spawn))
        events = event_loop(threads.spawn)
        stack.callback(lambda: events.close(max(shutdown.time_left, 0.1)))
        yield Supervisor(Startup(config, plan, levels, shutdown, threads, events, monitor, state))


class Supervisor:
    """Runs a `Startup` on the engine's thread. It never logs or runs user code, because either may block."""

    def __init__(self, startup: Startup) -> None:
        self.startup = startup
        self._ended = threading.Event()

    def run(
        self, *, started: Callable[[], None] = lambda: None, tick: Callable[[], None] = lambda: None
    ) -> None:
        """Block until the service has stopped or has missed its deadline. Raises the cause of a failure."""
        shutdown = self.startup.shutdown
        context = copy_context()  # The lifespan sees the context variables of the caller and of the import.

        def work() -> None:
            try:
                context.run(self.startup.run, started)
            except BaseException as error:
                shutdown.request(error)
            self._ended.set()

        self.startup.threads.spawn("engine", work)
        try:
            self._watch(tick)
        except BaseException:
            # One of the user's signal handlers has raised, for example by `sys.exit`. Drain first.
            shutdown.request()
            self._watch(tick)
            raise
        finally:
            if not self._ended.is_set() and (loop := self.startup.loop):
                loop.abort()
        if not self._ended.is_set():
            raise shutdown.missed_deadline()
        shutdown.raise_failure()

    def _watch(self, tick: Callable[[], None]) -> None:
        shutdown, threads, last = self.startup.shutdown, self.startup.threads, time.monotonic()
        while not self._ended.wait(_TICK) and shutdown.time_left > 0:
            now = time.monotonic()
            threads.count_time(min(now - last, 1.0))
            last = now
            if stuck := threads.stuck(_RECOVERY_TIME):
                cure = "Look for a hook that blocks, or for log output that nobody reads."
                shutdown.request(RedriveError(f"The thread {stuck[0]} is stuck. {cure}"))
            tick()
