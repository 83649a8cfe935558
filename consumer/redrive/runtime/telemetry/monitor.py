"""Joins the metrics and probes to a running loop."""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from prometheus_client import REGISTRY, Metric, generate_latest

from redrive.adapters.formats import Formats
from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.log import Throttle
from redrive.adapters.store.batcher import StoreBatcher
from redrive.config.model import Config
from redrive.core.model.plan import Plan
from redrive.runtime.loop import Loop
from redrive.runtime.telemetry.counters import Counters
from redrive.runtime.telemetry.gauges import gauges
from redrive.runtime.telemetry.kafka_stats import KafkaStats

_STUCK_AFTER = 30.0
_SCRAPE_PATIENCE = 8.0


class Monitor:
    def __init__(self, config: Config, plan: Plan) -> None:
        self.counters = Counters(plan)
        self._config = config
        self._names = plan.names
        self._loop: Loop | None = None

    @contextmanager
    def watching(
        self, loop: Loop, cluster: Cluster, batcher: StoreBatcher | None, formats: Formats, throttle: Throttle
    ) -> Iterator[None]:
        stats = KafkaStats(self._config, cluster, loop.engine.stages, throttle)

        def read() -> list[Metric]:
            up = {"redis_up": batcher.up if batcher else None, "registry_up": formats.registry_up}
            levels = list(loop.readers)
            return [
                *self.counters.families(),
                *gauges(loop.engine, self._names, levels, stats, up, time.time()),
            ]

        self._read, self._loop = read, loop
        loop.threads.spawn("logs", stats.watch_logs)
        loop.threads.spawn("dlq", stats.watch_dlq)
        try:
            yield
        finally:
            self._loop = None
            stats.stop()

    def live(self) -> bool:
        return self._loop is None or time.monotonic() - self._loop.last_tick < _STUCK_AFTER

    def ready(self) -> bool:
        return self._loop is not None and not self._loop.draining and self.live()

    def metrics(self) -> bytes:
        """Raises TimeoutError if the loop is stuck."""
        return generate_latest(REGISTRY) + generate_latest(self)

    def collect(self) -> list[Metric]:
        if (loop := self._loop) is None:
            return []
        # On the engine's thread, which owns all that is read.
        families: Future[list[Metric]] = Future()
        loop.inbox.post(lambda: families.set_result(self._read()))
        return families.result(_SCRAPE_PATIENCE)
