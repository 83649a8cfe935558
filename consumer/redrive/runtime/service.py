"""Defines `Service`, which runs a config's handlers in the foreground or in the background."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from redrive.adapters.handlers.event_loop import AsyncRunner, EventLoop, running_loop
from redrive.adapters.handlers.loading import refuse_green_threads
from redrive.adapters.log import log
from redrive.adapters.threads import Latch, Spawn, Threads, spawn_daemon
from redrive.config.model import Config, levels_to_run, setting_error
from redrive.config.plan import plan_of
from redrive.core.model.errors import RedriveError
from redrive.core.util.exceptions import text_of
from redrive.runtime.garbage import PacedCollector
from redrive.runtime.loop import Loop
from redrive.runtime.process_exit import enforce_deadline, free_modules_at_exit
from redrive.runtime.shutdown import Shutdown
from redrive.runtime.signals import Signals
from redrive.runtime.startup import Startup
from redrive.runtime.supervisor import Supervisor
from redrive.runtime.telemetry.monitor import Monitor
from redrive.runtime.telemetry.server import serving

_RunnerFactory = Callable[[Spawn], AsyncRunner]

_PLAIN_WITH = (
    "`with Service(...)` blocks the running event loop, and runs async handlers on another one, where this "
    "loop's pools and clients are unsafe. Write `async with Service(...)`."
)


@dataclass
class _Outcome:
    """How far one run of a service has come, and why it failed."""

    has_begun: bool = False
    started: Latch = field(default_factory=Latch)
    """In the background, this is set when the start has either succeeded or failed."""
    ended: Latch = field(default_factory=Latch)
    failure: BaseException | None = None

    @property
    def is_running(self) -> bool:
        return self.has_begun and not self.ended.is_set

    def raise_failure(self) -> None:
        if self.failure is not None:
            raise self.failure


class Service:
    """Runs the handlers of a config: the main consumer, and one consumer for each retry level.

    `run()` blocks until the service stops. A `with` block runs it on background threads instead: entering
    returns once the service has started, and leaving drains it. Both raise what `run()` would.

    `async with` does the same without blocking the caller's event loop. Async handlers and an async lifespan
    then run on that loop, so they can share the application's pools and clients.

    A service never ends the process. If a stop outlasts `shutdown_timeout` by a few seconds, it raises
    `RedriveError` and leaves the stuck work behind on daemon threads.

    Args:
        config: The service's settings.
        stages: The stages to run in this process: `main`, or the topic suffix of a level. By default, all.
        state: What handlers get as `message.state`. The caller opens and closes it.

    Raises:
        ConfigError: A name in `stages` is not a stage, or `state` is given and the config has a lifespan.
    """

    def __init__(self, config: Config, *, stages: Iterable[str] = (), state: Any = None) -> None:
        refuse_green_threads(config, "handler")
        if state is not None and config.lifespan is not None:
            text = "cannot be used with Service(state=...), because both set message.state. Remove one."
            raise setting_error(config, "lifespan", text)
        self._state = state
        self._config = config
        self._plan = plan_of(config)
        self._levels = levels_to_run(config, stages)
        self._startup: Startup | None = None
        self._shutdown = Shutdown(config.shutdown_timeout)
        self._stopped = False
        self._metrics_asked = False
        self._outcome = _Outcome()

    def run(self) -> None:
        """Work until SIGTERM, SIGINT or `stop()`. Then let running calls end, commit, and return.

        Signals are handled only when this is called on the main thread.

        Raises:
            ConfigError: The config names code that cannot be loaded, or a setting that cannot be used.
            RedriveError: The service cannot start or cannot go on. The text names the cause.
        """
        self._run(owns_process=False)

    def stop(self) -> None:
        """Ask the service to drain and stop, without waiting for it. Safe from any thread."""
        self._stopped = True
        self._shutdown.request()

    async def wait(self) -> None:
        """Return when the service has ended. Cancelling this does not stop the service.

        Before the first start, this waits for the run that is to come. After the end, it returns at once.

        Raises:
            RedriveError: The service has failed. This is the error that `run()` would raise.
        """
        outcome = self._outcome
        await outcome.ended.wait()
        outcome.raise_failure()

    @property
    def healthy(self) -> bool:
        """What `/livez` would say, with or without `listen`. False before the start and after the end."""
        startup = self._startup
        return startup is not None and startup.monitor.live()

    def metrics(self) -> bytes:
        """Return Redrive's own metrics in Prometheus's text format. Safe from any thread or event loop.

        The text is empty until the service has started, and after its end. On an event loop, this waits at
        most 50 ms for a new reading, and otherwise returns the previous one.
        """
        self._metrics_asked = True
        startup = self._startup
        return startup.monitor.own_metrics() if startup else b""

    def __enter__(self) -> Self:
        if running_loop() is not None:
            log(logging.WARNING, _PLAIN_WITH)
        outcome = self._start_in_background(EventLoop, Context())
        try:
            outcome.started.block()
        except BaseException:
            self.stop()
            raise
        outcome.raise_failure()
        return self

    def __exit__(self, *_: object) -> None:
        outcome = self._outcome
        self.stop()
        outcome.ended.block()
        outcome.raise_failure()

    async def __aenter__(self) -> Self:
        if self._outcome.is_running:
            raise RedriveError(
                "This Service is still running. Await service.wait() before you enter it again, "
                "or create another Service."
            )
        events = AsyncRunner(asyncio.get_running_loop())
        outcome = self._start_in_background(lambda _: events, copy_context())
        try:
            await outcome.started.wait()
        except BaseException:
            self.stop()
            raise
        outcome.raise_failure()
        return self

    async def __aexit__(self, *_: object) -> None:
        # If this wait is cancelled, the drain goes on in the background until its deadline.
        self.stop()
        await self.wait()

    @property
    def _loop(self) -> Loop | None:
        return self._startup.loop if self._startup else None

    def _run(self, *, owns_process: bool) -> None:
        outcome = self._begin()
        try:
            self._run_in_foreground(owns_process)
        except Exception as error:
            outcome.failure = error
            raise
        finally:
            outcome.ended.set()

    def _run_in_foreground(self, owns_process: bool) -> None:
        shutdown = self._shutdown
        if owns_process:
            enforce_deadline(shutdown)
        supervision = self._supervised(EventLoop, count=self._metrics_asked)
        if threading.current_thread() is not threading.main_thread():
            with supervision as supervisor, PacedCollector() as collector:
                supervisor.run(tick=collector.tick)
            return
        with Signals(shutdown, wakeup=owns_process) as signals, supervision as supervisor:
            # Some modules can be imported only on the main thread, such as those that set a signal handler.
            with signals.importing():
                supervisor.startup.load()
            with PacedCollector() as collector:
                supervisor.run(tick=collector.tick)

    def _start_in_background(self, event_loop: _RunnerFactory, context: Context) -> _Outcome:
        self._stopped = False
        outcome = self._begin()
        spawn_daemon("supervisor", partial(context.run, self._serve, outcome, event_loop))
        return outcome

    def _serve(self, outcome: _Outcome, event_loop: _RunnerFactory) -> None:
        try:
            with self._supervised(event_loop, count=True) as supervisor:
                supervisor.run(started=outcome.started.set)
        except BaseException as error:
            if outcome.started.is_set:
                # Another thread logs this, because the failure may be that logging is stuck.
                write = partial(log, logging.ERROR, "The service has failed", cause=text_of(error))
                spawn_daemon("log", write).join(0.25)
            outcome.failure = error
        outcome.ended.set()
        outcome.started.set()

    def _begin(self) -> _Outcome:
        """Prepare a run. The first run keeps the first outcome, because `wait` may be waiting for it."""
        if self._outcome.has_begun:
            self._outcome = _Outcome()
        self._outcome.has_begun = True
        self._shutdown = Shutdown(self._config.shutdown_timeout)
        if self._stopped:
            self._shutdown.request()
        return self._outcome

    @contextmanager
    def _supervised(self, event_loop: _RunnerFactory, *, count: bool) -> Iterator[Supervisor]:
        """Start the probes and the event loop, which outlive the rest of a run, and yield its supervisor."""
        config, plan, shutdown = self._config, self._plan, self._shutdown
        threads = Threads(shutdown.request)
        with ExitStack() as stack:
            stack.callback(setattr, self, "_startup", None)
            stack.callback(shutdown.request)
            monitor = Monitor(config, plan, shutdown, threads, count=count)
            if config.listen is not None:
                # The probes come first, so that a slow start does not look like a dead process.
                stack.enter_context(serving(config.listen, monitor, threads.spawn))
            events = event_loop(threads.spawn)
            stack.callback(lambda: events.close(max(shutdown.time_left, 0.1)))
            self._startup = Startup(
                config, plan, self._levels, shutdown, threads, events, monitor, self._state
            )
            yield Supervisor(self._startup)


def run_as_process(service: Service) -> None:
    """Run `service` for the command line. The process is ended if a stop misses its deadline."""
    free_modules_at_exit()
    service._run(owns_process=True)
