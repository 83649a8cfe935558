"""Watches one run of a service from outside, so that the run either works or ends by its deadline."""

import threading
import time
from collections.abc import Callable
from contextvars import copy_context

from redrive.core.model.errors import RedriveError
from redrive.runtime.startup import Startup

_TICK = 0.1
# A stuck thread fails `/livez` at once. It has this many more seconds to recover before the service stops.
_RECOVERY_TIME = 30.0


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
