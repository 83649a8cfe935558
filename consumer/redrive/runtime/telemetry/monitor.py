"""Answers the probes and collects the metrics of a running service."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import REGISTRY, Metric, generate_latest

from redrive.adapters.formats import Formats
from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.log import Throttle
from redrive.adapters.store.batcher import StoreBatcher
from redrive.adapters.threads import Threads
from redrive.config.model import Config
from redrive.core.model.plan import Plan
from redrive.core.model.snapshot import Snapshot
from redrive.runtime.loop import Loop
from redrive.runtime.shutdown import Shutdown
from redrive.runtime.telemetry.counters import Counters
from redrive.runtime.telemetry.gauges import gauges
from redrive.runtime.telemetry.kafka_stats import KafkaStats
from redrive.runtime.telemetry.removed_levels import RemovedLevelPoller

_SCRAPE_TIMEOUT = 8.0


class Monitor:
    """Exists from the start of the service. It has no metrics to give until a loop is attached."""

    def __init__(self, config: Config, plan: Plan, shutdown: Shutdown, threads: Threads) -> None:
        self.counters = Counters(plan)
        self._config = config
        self._shutdown = shutdown
        self._threads = threads
        self._names = plan.names
        self._loop: Loop | None = None

    @contextmanager
    def attached(
        self,
        loop: Loop,
        cluster: Cluster,
        batcher: StoreBatcher | None,
        formats: Formats,
        removed: RemovedLevelPoller,
        throttle: Throttle,
    ) -> Iterator[None]:
        """Serve the metrics of `loop` for the length of the block."""
        stats = KafkaStats(self._config, cluster, lambda: loop.owned_partitions, throttle)

        def read(snapshot: Snapshot) -> list[Metric]:
            up = {"redis_up": batcher.up if batcher else None, "registry_up": formats.registry_up}
            levels = list(loop.readers)
            return [
                *self.counters.families(),
                *gauges(snapshot, self._names, levels, stats, up, removed.retries),
            ]

        self._read, self._loop = read, loop
        self._threads.spawn("offsets", stats.poll_offsets)
        self._threads.spawn("dlq", stats.poll_dlq)
        try:
            yield
        finally:
            self._loop = None
            stats.stop()

    def live(self) -> bool:
        """False once the service has failed, has a stuck thread, or has missed the deadline of a stop."""
        return self._shutdown.failure is None and self._shutdown.time_left > 0 and not self._threads.stuck()

    def ready(self) -> bool:
        """True from the end of the start until a stop begins, as long as the service is live."""
        return self._loop is not None and not self._shutdown.is_requested and self.live()

    def metrics(self) -> bytes:
        """The text for `/metrics`. Raises TimeoutError if the loop is stuck."""
        return generate_latest(REGISTRY) + generate_latest(self)

    def collect(self) -> list[Metric]:
        if (loop := self._loop) is None:
            return []
        # The counters change whenever the engine steps, so they are read together with its snapshot.
        return loop.with_snapshot(self._read).result(_SCRAPE_TIMEOUT)
