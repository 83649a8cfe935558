"""Fetches what the gauges need from Kafka in the background, so that a scrape never waits for Kafka."""

import logging
import threading
import time
from collections.abc import Callable

from redrive.adapters.kafka.admin.cluster import Cluster, PartitionRef
from redrive.adapters.log import Throttle
from redrive.config.model import Config
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import MAIN
from redrive.core.model.record import PartitionId
from redrive.ops.base.context import OpsContext
from redrive.ops.reading.live_counts import LiveCounts

_ENDS_EVERY = 2.0
_DLQ_EVERY = 10.0
_SETTINGS_EVERY = 300.0


class KafkaStats:
    """The end offsets, retentions and pending dead letters of a service's topics."""

    def __init__(
        self, config: Config, cluster: Cluster, owned: Callable[[], set[PartitionId]], throttle: Throttle
    ) -> None:
        self.ends: dict[PartitionRef, int] = {}
        self.retentions: dict[str, float] = {}
        """In seconds, for the topics that have a limit."""
        self._pending: dict[str, tuple[int, int | None]] = {}
        self._context = OpsContext(config, None, None)
        self._context.cluster = cluster
        self._owned = owned
        self._throttle = throttle
        self._live_counts: LiveCounts | None = None
        self._settings_due = 0.0
        self._stopped = threading.Event()

    @property
    def pending(self) -> dict[str, tuple[int, int | None]]:
        """For each DLQ, how many letters are pending and the timestamp of the oldest.

        Only the replica that owns the first source partition counts them, so that sums are right.
        """
        return self._pending if self._reports_dlq() else {}

    def poll_offsets(self) -> None:
        """Keep `ends` and `retentions` up to date, until `stop` is called."""
        while not self._stopped.is_set():
            self._attempt(self._read_offsets)
            self._stopped.wait(_ENDS_EVERY)

    def poll_dlq(self) -> None:
        """Keep `pending` up to date, until `stop` is called."""
        while not self._stopped.wait(_DLQ_EVERY if self._live_counts else 0.5):
            if self._reports_dlq():
                self._attempt(self._count_dlq)
            else:
                self._live_counts, self._pending = None, {}

    def stop(self) -> None:
        """Have both polling methods return."""
        self._stopped.set()

    def _reports_dlq(self) -> bool:
        return PartitionId(MAIN, self._context.names.sources[0], 0) in self._owned()

    def _read_offsets(self) -> None:
        cluster, names = self._context.cluster, self._context.names
        owned = [(id.topic, id.number) for id in self._owned()]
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
