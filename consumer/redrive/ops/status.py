"""Reads the state of every stage and of the DLQ from Kafka, without contacting the service."""

import logging
import time
from dataclasses import dataclass
from datetime import datetime

from redrive.adapters.kafka.consume.backlog import (
    REMOVED_LEVEL_CURE,
    SEARCH_EVERY,
    RemovedLevelSearch,
    unfinished,
)
from redrive.adapters.kafka.consume.starts import find_starts
from redrive.adapters.log import log
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import MAIN
from redrive.core.model.snapshot import OVERDUE_AFTER
from redrive.core.util.units import format_duration, to_datetime
from redrive.ops.context import OpsContext
from redrive.ops.dlq.live_counts import LiveCounts


@dataclass
class StageStatus:
    """The backlog of one stage. `waiting`, `overdue` and `next_due` are `None` for the main stage.

    Attributes:
        stage: The stage's name.
        schedule: Its attempts, delay and jitter, as text for display.
        members: The number of consumers in its group, or `None` if the broker does not report it.
        written: The number of records that were ever written to its topics.
        lag: The number of records above its committed offsets.
        waiting: The number of unfinished retries that are not overdue.
        overdue: The number of unfinished retries that are more than `OVERDUE_AFTER` seconds late.
        next_due: The earliest due time of an unfinished retry.
    """

    stage: str
    schedule: str
    members: int | None
    written: int
    lag: int
    waiting: int | None = None
    overdue: int | None = None
    next_due: datetime | None = None


@dataclass
class RemovedLevel:
    """The topic of a removed or renamed level, and the number of retries that are left in it."""

    topic: str
    retries: int
    cure: str = REMOVED_LEVEL_CURE

    def __str__(self) -> str:
        count = f"{self.retries:,} {'retry' if self.retries == 1 else 'retries'}"
        return f"{self.topic} holds {count}, and the config has no level for it. {self.cure}"


@dataclass
class LadderStatus:
    """The status of each stage, the number of pending dead letters, and when the oldest one failed."""

    stages: list[StageStatus]
    pending: int
    oldest: datetime | None


class StatusReader:
    """Reads a service's status. Repeated reads scan only the new part of the DLQ."""

    def __init__(self, context: OpsContext, live_counts: LiveCounts | None = None) -> None:
        self._context = context
        self._live_counts = live_counts or LiveCounts(context)
        self._search = RemovedLevelSearch(context.names)
        self._search_due = 0.0
        self._removed: list[RemovedLevel] = []

    def read(self) -> LadderStatus:
        """Return the status of all stages and of the DLQ."""
        stages = self.stages()
        if self._context.cluster.topics(self._context.dlqs):
            self._live_counts.update()
        pending, oldest = self._live_counts.pending()
        return LadderStatus(stages, pending, None if oldest is None else to_datetime(oldest))

    def stages(self) -> list[StageStatus]:
        """Return the status of each stage. Raises `RedriveError` if a source topic does not exist."""
        names = self._context.names
        if missing := set(names.sources) - self._context.cluster.topics(names.sources).keys():
            raise RedriveError(f"The topic {', '.join(sorted(missing))} does not exist. Check the name.")
        return [self._stage(level) for level in range(len(names.stages))]

    def removed_levels(self) -> list[RemovedLevel]:
        """Return the removed levels that hold retries. The answer is reused for `SEARCH_EVERY` seconds.

        A failed search is only logged, because a fault in an unrelated topic must not hide the status.
        """
        if time.monotonic() >= self._search_due:
            cluster = self._context.cluster
            try:
                self._removed = [RemovedLevel(*each) for each in self._search.run(cluster).items()]
            except RedriveError as error:
                log(logging.WARNING, "Cannot look for retries in removed levels", cause=str(error))
            self._search_due = time.monotonic() + SEARCH_EVERY
        return self._removed

    def _stage(self, level: int) -> StageStatus:
        cluster, names = self._context.cluster, self._context.names
        group, topics = names.stage_group(level), cluster.topics(names.topics(level)).values()
        starts = find_starts(cluster, group, (ref for topic in topics for ref in topic.refs)).values()
        written = sum(start.offset_range.end for start in starts)
        lag = written - sum(start.checkpoint.offset for start in starts)
        status = StageStatus(names.stages[level], self._schedule(level), cluster.members(group), written, lag)
        if level != MAIN:
            overdue_before, earliest = (time.time() - OVERDUE_AFTER) * 1000, None
            status.waiting = status.overdue = 0
            for record, block in unfinished(cluster, group, topics) if lag else ():
                if block.group == names.group:
                    status.overdue += record.due < overdue_before
                    status.waiting += record.due >= overdue_before
                    earliest = min(earliest or record.due, record.due)
            status.next_due = None if earliest is None else to_datetime(earliest)
        return status

    def _schedule(self, level: int) -> str:
        if level == MAIN:
            return "first try"
        settings = self._context.config.ladder().levels[level - 1]
        return f"{settings.max_attempts} × {format_duration(settings.delay)}" + (
            f" ±{settings.jitter:.0%}" if settings.jitter else ""
        )
