"""Defines `Service`, which runs a config's handlers in the foreground or in the background."""

import logging
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Self

from redrive.adapters.handlers.loading import refuse_green_threads
from redrive.adapters.log import log
from redrive.config.model import Config
from redrive.config.plan import plan_of
from redrive.config.section import config_error, suggestion
from redrive.runtime.garbage import PacedCollector
from redrive.runtime.loop import Loop
from redrive.runtime.process_exit import enforce_deadline
from redrive.runtime.shutdown import Shutdown
from redrive.runtime.signals import Signals
from redrive.runtime.startup import Startup
from redrive.runtime.supervisor import Supervisor, supervised


class Service:
    """Runs the handlers of a config: the main consumer, and one consumer for each retry level.

    `run()` blocks until the service stops. A `with` block runs it on background threads instead: entering
    returns once the service has started, and leaving drains it. Both raise what `run()` would.

    A service never ends the process. If a stop outlasts `shutdown_timeout` by a few seconds, it raises
    `RedriveError` and leaves the stuck work behind on daemon threads.

    Args:
        config: The service's settings.
        stages: The stages to run in this process: `main`, or the topic suffix of a level. By default, all.

    Raises:
        ConfigError: A name in `stages` is not a stage.
    """

    def __init__(self, config: Config, *, stages: Iterable[str] = ()) -> None:
        refuse_green_threads(config, "handler")
        self._config = config
        self._plan = plan_of(config)
        known = self._plan.names.stages
        chosen = list(stages) or known
        for stage in chosen:
            if stage not in known:
                raise config_error("", "stage", f'"{stage}" is not a stage. {suggestion(stage, known)}')
        self._levels = sorted({known.index(stage) for stage in chosen})
        self._startup: Startup | None = None
        self._shutdown = Shutdown(config.shutdown_timeout)
        self._stopped = False
        self._ended: Future[None] = Future()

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

    def __enter__(self) -> Self:
        started = threading.Event()
        self._stopped, self._ended = False, Future()
        self._new_shutdown()
        threading.Thread(target=self._serve, args=[started], name="redrive-supervisor", daemon=True).start()
        try:
            started.wait()
        except BaseException:
            self.stop()
            raise
        if self._ended.done():
            self._ended.result()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._ended.result()

    @property
    def _loop(self) -> Loop | None:
        return self._startup.loop if self._startup else None

    def _run(self, *, owns_process: bool) -> None:
        shutdown = self._new_shutdown()
        if owns_process:
            enforce_deadline(shutdown)
        if threading.current_thread() is not threading.main_thread():
            with self._supervised() as supervisor, PacedCollector() as collector:
                supervisor.run(tick=collector.tick)
            return
        with Signals(shutdown, wakeup=owns_process) as signals, self._supervised() as supervisor:
            # Some modules can be imported only on the main thread, such as those that set a signal handler.
            with signals.importing():
                supervisor.startup.load()
            with PacedCollector() as collector:
                supervisor.run(tick=collector.tick)

    def _serve(self, started: threading.Event) -> None:
        try:
            with self._supervised() as supervisor:
                supervisor.run(started=started.set)
        except BaseException as error:
            if started.is_set():
                _log_failure(error)
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)
        started.set()

    def _new_shutdown(self) -> Shutdown:
        self._shutdown = Shutdown(self._config.shutdown_timeout)
        if self._stopped:
            self._shutdown.request()
        return self._shutdown

    @contextmanager
    def _supervised(self) -> Iterator[Supervisor]:
        try:
            with supervised(self._config, self._plan, self._levels, self._shutdown) as supervisor:
                self._startup = supervisor.startup
                yield supervisor
        finally:
            self._startup = None


def run_as_process(service: Service) -> None:
    """Run `service` for the command line. The process is ended if a stop misses its deadline."""
    service._run(owns_process=True)


def _log_failure(error: BaseException) -> None:
    """Log from another thread, because the failure may be that logging is stuck."""
    thread = threading.Thread(
        target=lambda: log(logging.ERROR, "The service has failed", cause=str(error)),
        name="redrive-log",
        daemon=True,
    )
    thread.start()
    thread.join(0.25)
