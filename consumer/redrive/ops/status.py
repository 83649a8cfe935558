"""The state of the whole ladder, seen from outside the service."""

import time
from dataclasses import dataclass
from datetime import datetime

from redrive.adapters.kafka.consume.backlog import unfinished
from redrive.adapters.kafka.consume.starts import find_starts
from redrive.core.buffer.partition import OVERDUE_AFTER
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import MAIN
from redrive.core.util.units import format_duration, to_datetime
from redrive.ops.context import Site
from redrive.ops.dlq.live_counts import Census


@dataclass
class StageStatus:
    """`members` is `None` where the broker does not tell. `written` counts all that its topics ever got."""

    stage: str
    schedule: str
    members: int | None
    written: int
    lag: int
    waiting: int | None = None
    overdue: int | None = None
    next_due: datetime | None = None


@dataclass
class LadderStatus:
    stages: list[StageStatus]
    pending: int
    oldest: datetime | None


class Lookout:
    def __init__(self, site: Site, census: Census | None = None) -> None:
        self._site = site
        self._census = census or Census(site)

    def look(self) -> LadderStatus:
        stages = self.stages()
        if self._site.cluster.topics(self._site.dlqs):
            self._census.update()
        pending, oldest = self._census.pending()
        return LadderStatus(stages, pending, None if oldest is None else to_datetime(oldest))

    def stages(self) -> list[StageStatus]:
        names = self._site.names
        if missing := set(names.sources) - self._site.cluster.topics(names.sources).keys():
            raise RedriveError(f"The topic {', '.join(sorted(missing))} does not exist. Check the name.")
        return [self._stage(level) for level in range(len(names.stages))]

    def _stage(self, level: int) -> StageStatus:
        cluster, names = self._site.cluster, self._site.names
        group, topics = names.stage_group(level), cluster.topics(names.topics(level)).values()
        starts = find_starts(cluster, group, (place for topic in topics for place in topic.places)).values()
        written = sum(start.span.end for start in starts)
        lag = written - sum(start.checkpoint.offset for start in starts)
        status = StageStatus(names.stages[level], self._schedule(level), cluster.members(group), written, lag)
        if level != MAIN:
            late, earliest = (time.time() - OVERDUE_AFTER) * 1000, None
            status.waiting = status.overdue = 0
            for record, block in unfinished(cluster, group, topics) if lag else ():
                if block.group == names.group:
                    status.overdue += record.due < late
                    status.waiting += record.due >= late
                    earliest = min(earliest or record.due, record.due)
            status.next_due = None if earliest is None else to_datetime(earliest)
        return status

    def _schedule(self, level: int) -> str:
        if level == MAIN:
            return "first try"
        plan = self._site.config.ladder().levels[level - 1]
        return f"{plan.max_attempts} × {format_duration(plan.delay)}" + (
            f" ±{plan.jitter:.0%}" if plan.jitter else ""
        )
