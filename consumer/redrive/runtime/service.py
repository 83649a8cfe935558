"""A running service: its start, its stop and its signals."""

import gc
import logging
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import Self

from redrive.adapters.handlers.binding import bind
from redrive.adapters.handlers.event_loop import EventLoop
from redrive.adapters.handlers.handler import Context
from redrive.adapters.handlers.loading import load, user_code_error
from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.admin.topics import (
    create_missing,
    require_ledger_retention,
    require_present,
    topic_specs,
)
from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.consume.backlog import check_removed_levels
from redrive.adapters.log import Throttle, log
from redrive.adapters.scratch import ScratchFile
from redrive.adapters.store.batcher import batcher_for
from redrive.config.advice import warnings
from redrive.config.model import Config
from redrive.config.plan import plan_of
from redrive.config.section import config_error, suggestion
from redrive.core.model.observer import Observers
from redrive.runtime.loop import Loop
from redrive.runtime.telemetry.failure_log import FailureLog
from redrive.runtime.telemetry.monitor import Monitor
from redrive.runtime.telemetry.server import serving
from redrive.runtime.telemetry.tracing import traced


class Service:
    """Runs the handlers of a config: the main consumer, and one consumer for each retry level.

    `run()` blocks until the service stops. A `with` block runs it on background threads instead: entering
    returns once the service has started, and leaving drains it. Both raise what `run()` would.

    Args:
        config: The service's settings.
        stages: The stages to run in this process: `main`, or the topic suffix of a level. By default, all.

    Raises:
        ConfigError: A name in `stages` is not a stage.
    """

    def __init__(self, config: Config, *, stages: Iterable[str] = ()) -> None:
        self._config = config
        self._plan = plan_of(config)
        known = self._plan.names.stages
        chosen = list(stages) or known
        for stage in chosen:
            if stage not in known:
                raise config_error("", "stage", f'"{stage}" is not a stage. {suggestion(stage, known)}')
        self._levels = sorted({known.index(stage) for stage in chosen})
        self._loop: Loop | None = None
        self._stopped = False
        self._ended: Future[None] = Future()

    def run(self) -> None:
        """Work until SIGTERM, SIGINT or `stop()`. Then let running calls end, commit, and return.

        Signals are handled only when this is called on the main thread.

        Raises:
            ConfigError: The config names code that cannot be loaded, or a setting that cannot be used.
            RedriveError: The service cannot start or cannot go on. The text names the cause.
        """
        with self._signals(), _fewer_collections():
            self._serve(threading.Event())

    def stop(self) -> None:
        """Ask the service to drain and stop, without waiting for it. Safe from any thread."""
        self._stopped = True
        if self._loop:
            self._loop.stop()

    def __enter__(self) -> Self:
        started = threading.Event()
        self._stopped, self._ended = False, Future()

        def serve() -> None:
            try:
                self._serve(started)
                self._ended.set_result(None)
            except BaseException as error:
                if started.is_set():
                    log(logging.ERROR, "The service has failed", cause=str(error))
                self._ended.set_exception(error)
            started.set()

        threading.Thread(target=serve, name="redrive-engine", daemon=True).start()
        started.wait()
        if self._ended.done():
            self._ended.result()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._ended.result()

    def _serve(self, started: threading.Event) -> None:
        config, throttle = self._config, Throttle()
        with ExitStack() as stack:
            monitor = self._monitor(stack)
            failure_log = FailureLog(self._plan, throttle)
            events = stack.enter_context(closing(EventLoop()))
            context = Context(time.time, events.wait_for)
            bound = bind(config, context)
            for close in context.closers:
                stack.callback(events.finish, close)
            lifespan = load(config, "lifespan", config.lifespan)
            cluster = stack.enter_context(closing(Cluster(Clients(config, throttle))))
            batcher = batcher_for(config, throttle, embedded=cluster.embedded)
            self._prepare_topics(cluster)
            try:
                context.state = stack.enter_context(
                    events.run_lifespan(lifespan or nullcontext, ended=self.stop)
                )
            except Exception as error:
                raise user_code_error("lifespan", error) from error
            bound.handlers = traced(bound.handlers, self._plan.names)
            self._loop = loop = Loop(
                self._plan,
                self._levels,
                bound,
                batcher=batcher,
                cluster=cluster,
                events=events,
                observer=Observers(failure_log, monitor.counters) if monitor else failure_log,
                throttle=throttle,
                scratch=stack.enter_context(closing(ScratchFile(config.buffer.scratch, throttle))),
                drain=config.shutdown_timeout,
            )
            if monitor:
                stack.enter_context(monitor.attached(loop, cluster, batcher, bound.formats, throttle))
            if self._stopped:
                loop.stop()
            stages = ",".join(self._plan.names.stages[level] for level in self._levels)
            log(logging.INFO, "Started", group=config.group, topics=",".join(config.topics), stages=stages)
            started.set()
            try:
                loop.run()
            finally:
                self._loop = None
        if loop.failure:
            raise loop.failure
        log(logging.INFO, "Stopped")

    def _monitor(self, stack: ExitStack) -> Monitor | None:
        """Serve the probes before anything else, so that a slow start does not look like a dead process."""
        if self._config.listen is None:
            return None
        monitor = Monitor(self._config, self._plan)
        stack.enter_context(serving(self._config.listen, monitor))
        return monitor

    def _prepare_topics(self, cluster: Cluster) -> None:
        specs = topic_specs(cluster, self._config)
        require_ledger_retention(specs)
        check_removed_levels(cluster, self._plan.names)
        if not self._config.create_topics:
            require_present(specs)
        if created := create_missing(cluster, specs):
            log(logging.INFO, "Topics created", topics=",".join(created))
        for warning in (*warnings(self._config), *(risk for spec in specs for risk in spec.risks())):
            log(logging.WARNING, warning)

    @contextmanager
    def _signals(self) -> Iterator[None]:
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
        earlier = {number: signal.signal(number, lambda *_: self.stop()) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Collect garbage less often. At the default of every 700 objects, it takes a third of the CPU."""
    earlier = gc.get_threshold()
    gc.set_threshold(max(earlier[0], 50_000) if earlier[0] else 0)
    try:
        yield
    finally:
        gc.set_threshold(*earlier)
