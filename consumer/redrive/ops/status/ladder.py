"""Reads the state of every stage and of the DLQ from Kafka, without contacting the service."""

import logging
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime

from redrive.adapters.kafka.consume.backlog import REMOVED_LEVEL_CURE, SEARCH_EVERY, RemovedLevelSearch
from redrive.adapters.log import log
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import MAIN
from redrive.core.model.snapshot import HoldCause
from redrive.core.stored.control import Directive
from redrive.core.util.text import format_count
from redrive.core.util.units import to_datetime
from redrive.ops.base.context import OpsContext
from redrive.ops.reading.directives import DirectiveReader
from redrive.ops.reading.live_counts import LiveCounts
from redrive.ops.status.stage import StageStatus, read_stage

# The rate in is measured over at least this many seconds, and over at most this many reads.
_MIN_SAMPLE = 1.0
_MAX_SAMPLES = 10
_MAX_SAMPLE_AGE = 60.0
# Commits come a second apart, so a stage that keeps up still has a lag of this many seconds' work.
_NORMAL_LAG = 3.0


@dataclass
class RemovedLevel:
    """The topic of a removed or renamed level, and the number of retries that are left in it."""

    topic: str
    retries: int
    cure: str = REMOVED_LEVEL_CURE

    def __str__(self) -> str:
        count = format_count(self.retries, "retry", "retries")
        return f"{self.topic} holds {count}, and the config has no level for it. {self.cure}"


@dataclass
class LadderStatus:
    """The status of each stage, the pending dead letters with the oldest one's time, and the directives."""

    stages: list[StageStatus]
    pending: int
    oldest: datetime | None
    directives: list[Directive]

    def backlog_gone(self, now: float) -> datetime | None:
        """Estimate when every record that is now unfinished has had its next call.

        Returns `None` if some of them are held, or if a stage does not work its backlog off.
        """
        seconds = [_seconds_to_drain(each, now) for each in self.stages]
        return (
            None
            if None in seconds
            else to_datetime(round((now + max(filter(None, seconds), default=0)) * 1000))
        )

    @property
    def first_dead_letter(self) -> datetime | None:
        """When the first waiting retry would be given up, if it kept failing."""
        return min(filter(None, (each.first_dead_letter for each in self.stages)), default=None)


def _seconds_to_drain(stage: StageStatus, now: float) -> float | None:
    until_due = max(stage.last_due.timestamp() - now, 0) if stage.last_due else 0
    # The shared limit holds records too, but they keep flowing.
    if stage.held and any(hold.cause != HoldCause.SHARED_LIMIT for hold in stage.holds):
        return None
    if stage.members == 0 and (stage.waiting or stage.overdue):
        return None
    if stage.blocked and stage.blocked.behind_dead_letters:
        return None
    backlog = stage.lag if stage.overdue is None else max(stage.overdue + stage.held, stage.free)
    if backlog <= _NORMAL_LAG * stage.rate_out:
        return until_due
    if (net := stage.rate_out - (stage.rate_in or 0)) > 0:
        return max(backlog / net, until_due)
    return None


class StatusReader:
    """Reads a service's status. Repeated reads scan only the new part of the DLQ."""

    def __init__(self, context: OpsContext, live_counts: LiveCounts | None = None) -> None:
        self._context = context
        self._live_counts = live_counts or LiveCounts(context)
        self._search = RemovedLevelSearch(context.names)
        self._search_due = 0.0
        self._removed: list[RemovedLevel] = []
        self._directives = DirectiveReader(context)
        self._samples: deque[tuple[float, list[int]]] = deque(maxlen=_MAX_SAMPLES)

    def read(self) -> LadderStatus:
        """Return the status of all stages and of the DLQ. The first read takes at least a second.

        Raises `RedriveError` if a source topic does not exist.
        """
        self._require_sources()
        if not self._samples:
            self._sample()
        stages = self.stages()
        if self._context.cluster.topics(self._context.dlqs):
            self._live_counts.update()
        pending, oldest = self._live_counts.pending()
        directives = self.directives()
        time.sleep(max(self._samples[0][0] + _MIN_SAMPLE - time.monotonic(), 0))
        self._add_rates(stages)
        return LadderStatus(stages, pending, None if oldest is None else to_datetime(oldest), directives)

    def ladder(self) -> LadderStatus:
        """Return the status without the DLQ's. It does not wait, so the first read has no `rate_in`."""
        stages = self.stages()
        self._add_rates(stages)
        return LadderStatus(stages, 0, None, self.directives())

    def directives(self) -> list[Directive]:
        """Return the operators' directives that are in force, oldest first."""
        return self._directives.read().live(time.time())

    def stages(self) -> list[StageStatus]:
        """Return the status of each stage."""
        context = self._context
        # The main stage only waits for Kafka, and for the process that describes groups to start. Meanwhile
        # this thread scans the levels.
        with ThreadPoolExecutor(1) as pool:
            main = pool.submit(read_stage, context.with_progress(None), MAIN)
            levels = [read_stage(context, level) for level in range(1, len(context.names.stages))]
            return [main.result(), *levels]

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

    def _require_sources(self) -> None:
        sources = self._context.names.sources
        if missing := set(sources) - self._context.cluster.topics(sources).keys():
            raise RedriveError(f"The topic {', '.join(sorted(missing))} does not exist. Check the name.")

    def _add_rates(self, stages: list[StageStatus]) -> None:
        now, written = self._sample()
        # After a long pause between reads, the older samples would hide the present rate.
        while len(self._samples) > 2 and self._samples[0][0] < now - _MAX_SAMPLE_AGE:
            self._samples.popleft()
        then, before = self._samples[0]
        if now - then >= _MIN_SAMPLE:
            for stage, old, new in zip(stages, before, written, strict=True):
                stage.rate_in = round(max(new - old, 0) / (now - then), 1)

    def _sample(self) -> tuple[float, list[int]]:
        """Note how many records have been written to each stage by now."""
        cluster, names = self._context.cluster, self._context.names
        by_level = [names.topics(level) for level in range(len(names.stages))]
        topics = cluster.topics(name for each in by_level for name in each).values()
        ranges = cluster.offset_ranges(ref for topic in topics for ref in topic.refs)
        written = [sum(end for (name, _), (_, end) in ranges.items() if name in each) for each in by_level]
        self._samples.append((time.monotonic(), written))
        return self._samples[-1]
