"""Lists the retries that are waiting on the ladder."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from datetime import datetime

from redrive.adapters.kafka.consume.backlog import unfinished
from redrive.core.model.dead_letter import FailedRecord
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.util.units import to_datetime
from redrive.ops.base.context import OpsContext

_Ids = Collection[tuple[str, int, int]]


class Retry(FailedRecord):
    """A failed message that is waiting on a level. It has a due time instead of a reason."""

    __slots__ = ("stage",)
    stage: str

    @property
    def due(self) -> datetime:
        """The earliest time of the next attempt, in UTC."""
        return to_datetime(self.envelope.due or 0)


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
    retry.stage = context.names.stages[level]
    return retry
