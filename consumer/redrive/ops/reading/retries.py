"""Lists the retries that are waiting on the ladder, and the messages that wait behind them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from datetime import datetime

from redrive.adapters.kafka.consume.backlog import unfinished
from redrive.core.model.dead_letter import FailedRecord
from redrive.core.model.errors import Category
from redrive.core.model.failure import Failure
from redrive.core.model.plan import WAITING_STAGE
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.util.units import to_datetime
from redrive.ops.base.context import OpsContext
from redrive.ops.base.display import error_line
from redrive.ops.reading.blockers import Blocker, Blockers

_Ids = Collection[tuple[str, int, int]]


class Retry(FailedRecord):
    """A message that waits on a level for its due time, or in the waiting topic for an earlier message."""

    __slots__ = ("behind", "stage")
    stage: str
    behind: Blocker | None
    """What a message of the waiting topic waits for, once `with_blockers` has found that out."""

    @property
    def due(self) -> datetime | None:
        """The earliest time of the next attempt, in UTC. A message of the waiting topic has none."""
        return None if self.stage == WAITING_STAGE else to_datetime(self.envelope.due or 0)

    @property
    def last_failure(self) -> Failure:
        """For a message that has not failed, this has the time of its move, which the time filters use."""
        if self.envelope.failures:
            return self.envelope.failures[-1]
        return Failure(to_datetime(self.record.timestamp), Category.TRANSIENT, "Not tried yet", "")

    @property
    def cause(self) -> str:
        """Why it waits, in one line."""
        if self.due:
            return error_line(self)
        return f"Waits behind {self.behind}" if self.behind else "Is next for its key"


def waiting_retries(context: OpsContext, levels: Iterable[int], ids: _Ids | None = None) -> Iterator[Retry]:
    """Yield the group's unfinished retries on these levels. With `ids`, only those records are read.

    Give the levels in ascending order. A retry that moves up a level during the scan may then be yielded
    twice, but is never missed.
    """
    names = context.names
    for level in levels:
        topics = context.cluster.topics(names.topics(level)).values()
        named = [each for each in topics if ids is None or any(id[0] == each.name for id in ids)]
        with closing(unfinished(context.cluster, names.stage_group(level), named, ids=ids)) as found:
            for block in context.track_progress(f"Reading {names.stages[level]}", found, 0):
                if retry := retry_of(context, level, block):
                    yield retry


def retry_of(context: OpsContext, level: int, block: HeaderBlock) -> Retry | None:
    """Convert a level's record to a retry, or return `None` if it does not belong to this group."""
    if block.group != context.names.group:
        return None
    record = block.stripped()
    envelope = context.masked_envelope(record, block.envelope())
    retry = Retry(record, envelope, context.codec(envelope.handler))
    retry.stage, retry.behind = context.names.stages[level], None
    return retry


def with_blockers(blockers: Blockers, retries: Iterable[Retry]) -> Iterator[Retry]:
    """Yield the retries with `behind` set. Their keys must not be masked yet."""
    for retry in retries:
        retry.behind = None if retry.due else blockers.ahead_of(retry)
        yield retry
