"""What the gauges need from Kafka, fetched in the background so that a scrape never waits for it."""

import logging
import threading
import time
from collections.abc import Callable

from redrive.adapters.kafka.admin.cluster import Cluster, PartitionRef
from redrive.adapters.log import Throttle
from redrive.config.model import Config
from redrive.core.buffer.stage import Stage
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import MAIN
from redrive.core.model.record import PartitionId
from redrive.ops.context import OpsContext
from redrive.ops.dlq.live_counts import LiveCounts

_ENDS_EVERY = 2.0
_DLQ_EVERY = 10.0
_SETTINGS_EVERY = 300.0


class KafkaStats:
    def __init__(self, config: Config, cluster: Cluster, stages: list[Stage], throttle: Throttle) -> None:
        self.ends: dict[PartitionRef, int] = {}
        self.retentions: dict[str, float] = {}
        """Of the topics that have one."""
        self._pending: dict[str, tuple[int, int | None]] = {}
        self._context = OpsContext(config, None, None)
        self._context.cluster = cluster
        self._stages = stages
        self._throttle = throttle
        self._live_counts: LiveCounts | None = None
        self._settings_due = 0.0
        self._stopped = threading.Event()

    @property
    def pending(self) -> dict[str, tuple[int, int | None]]:
        """For each DLQ, how many and since when. Empty on all replicas but one."""
        return self._pending if self._speaks_for_dlq() else {}

    def watch_logs(self) -> None:
        while not self._stopped.is_set():
            self._attempt(self._read_logs)
            self._stopped.wait(_ENDS_EVERY)

    def watch_dlq(self) -> None:
        while not self._stopped.wait(_DLQ_EVERY if self._live_counts else 0.5):
            if self._speaks_for_dlq():
                self._attempt(self._count_dlq)
            else:
                self._live_counts, self._pending = None, {}

    def stop(self) -> None:
        self._stopped.set()

    def _speaks_for_dlq(self) -> bool:
        return PartitionId(MAIN, self._context.names.sources[0], 0) in self._stages[MAIN].partitions

    def _read_logs(self) -> None:
        cluster, names = self._context.cluster, self._context.names
        owned = [(id.topic, id.number) for stage in self._stages for id in stage.partitions.copy()]
        self.ends = {
            ref: offset_range.end
            for ref, offset_range in cluster.offset_ranges(owned, committed=True).items()
        }
        if time.monotonic() >= self._settings_due:
            topics = cluster.topics(
                t for source in names.sources for t in (source, *names.own_topics(source))
            )
            kept = {
                name: int(each.get("retention.ms", -1)) for name, each in cluster.settings(topics).items()
            }
            self.retentions = {
                name: milliseconds / 1000 for name, milliseconds in kept.items() if milliseconds > 0
            }
            self._settings_due = time.monotonic() + _SETTINGS_EVERY

    def _count_dlq(self) -> None:
        self._live_counts = self._live_counts or LiveCounts(self._context)
        if self._live_counts.update() or not self._pending:
            self._pending = {topic: self._live_counts.pending(topic) for topic in self._context.dlqs}

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except RedriveError as error:
            self._throttle.log(logging.WARNING, "Some gauges are out of date", cause=str(error))
