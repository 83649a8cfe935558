"""Lists the retries that are waiting on the ladder."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from datetime import datetime

from redrive.adapters.kafka.consume.backlog import unfinished
from redrive.adapters.kafka.consume.scan import fetch_records
from redrive.adapters.log import log
from redrive.core.model.dead_letter import FailedRecord
from redrive.core.model.envelope import Envelope
from redrive.core.model.failure import Failure
from redrive.core.model.plan import MAIN
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.stored.partition_status import RetryInPlace
from redrive.core.util.units import to_datetime
from redrive.ops.base.context import OpsContext

_Ids = Collection[tuple[str, int, int]]


class Retry(FailedRecord):
    """A failed message that is waiting on a level, or in place. It has a due time instead of a reason."""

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
        if level == MAIN:
            retries, unlisted = retries_in_place(context, ids)
            if unlisted:
                log(
                    logging.WARNING,
                    f"{unlisted:,} newer messages wait in place too. "
                    "They will be listed when the older ones have finished.",
                )
            yield from retries
            continue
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


def retries_in_place(context: OpsContext, ids: _Ids | None = None) -> tuple[Iterator[Retry], int]:
    """Return the retries that the owners of `main`'s partitions have listed in their commits.

    The number says how many more messages wait in place, for which the commits had no room.
    """
    reports, listed = context.read_statuses(MAIN), defaultdict[tuple[str, int, int], list[RetryInPlace]](list)
    for ref, (_, retries) in reports.items():
        for each in retries:
            if ids is None or (*ref, each.offset) in ids:
                listed[*ref, each.offset].append(each)
    unlisted = sum(report.in_place - len(retries) for report, retries in reports.values())
    return _fetch_in_place(context, listed), unlisted


def _fetch_in_place(
    context: OpsContext, listed: dict[tuple[str, int, int], list[RetryInPlace]]
) -> Iterator[Retry]:
    group = context.names.group
    with closing(fetch_records(context.cluster.clients, group, list(listed))) as records:
        for record in records:
            for each in listed[record.topic, record.partition, record.offset]:
                failure = Failure(to_datetime(each.failed_at * 1000), each.category, each.error_type, "")
                envelope = Envelope(
                    group,
                    each.handler,
                    record.location,
                    each.attempts,
                    failures=(failure,),
                    due=each.due * 1000,
                )
                retry = Retry(record, envelope, context.codec(each.handler))
                retry.stage = context.names.stages[MAIN]
                yield retry
