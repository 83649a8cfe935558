"""Lists waiting retries in the order of their due times, from the index and without reading them all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, repeat
from operator import attrgetter
from typing import cast

from msgspec import Struct

from redrive.adapters.kafka.admin.cluster import PartitionRef
from redrive.adapters.kafka.consume.scan import fetch_records
from redrive.core.model.record import Record
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.util.units import LAST_MILLISECOND
from redrive.ops.base.context import OpsContext
from redrive.ops.reading.blockers import Blockers
from redrive.ops.reading.list_entries import ListEntry, list_entries
from redrive.ops.reading.retries import Retry, retry_of, with_blockers
from redrive.ops.reading.retry_index import read_waiting
from redrive.ops.reading.search_cache import SearchCache
from redrive.ops.selection.filters import Filters, Selection

# The index holds no error texts and no payloads, so these filters need a search.
_CONTENT_FILTERS = ("error", "where", "cause")


class RetryRow(Struct, gc=False):
    """The summary of one retry. `due` is in epoch milliseconds."""

    due: int
    topic: str
    partition: int
    offset: int
    level: int

    def position(self) -> tuple[int, str, int, int]:
        """Return a key that ascends along the list."""
        return self.due, self.topic, self.partition, self.offset


@dataclass
class RetryList:
    """The retries that match some filters, soonest due first.

    Attributes:
        rows: The retries, and then the messages of the waiting topic.
        retries: How many of the rows are retries.
        handlers: The handlers that have retries on the levels, whether or not those match.
    """

    rows: list[RetryRow] = field(default_factory=list)
    retries: int = 0
    handlers: set[str] = field(default_factory=set)


def list_retries(
    context: OpsContext, levels: Iterable[int], filters: Filters, searches: SearchCache
) -> RetryList:
    """Return the retries that wait on these levels at this moment, and match the filters."""
    found, selection = RetryList(), Selection(context, filters)
    content = cast(Filters, {name: value for name, value in filters.items() if name in _CONTENT_FILTERS})
    by_partition = defaultdict[PartitionRef, list[RetryRow]](list)
    for level in levels:
        stage = context.names.stages[level]
        waiting = read_waiting(context, level, partial(context.progress, f"Reading {stage}"))
        matches = None
        if content:
            search, to_retry = searches.get(context, stage, content), partial(_own_retry, context, level)
            matches = search.run(context, waiting.topics, waiting.offset_ranges, to_retry)
        for ref, labels, (offsets, due_times, failed_at, *_) in waiting.groups:
            found.handlers.add(labels.handler)
            if not selection.matches_labels(handler=labels.handler, category=labels.category):
                continue
            if selection.needs_failure and not labels.error_type:
                continue
            topic, partition = ref
            times = repeat(LAST_MILLISECOND) if level == context.names.waiting else due_times
            rows: Iterable[RetryRow] = [
                RetryRow(due, topic, partition, offset, level)
                for due, offset in zip(times, offsets, strict=False)
            ]
            if selection.has_times:
                rows = compress(rows, [selection.since <= at < selection.until for at in failed_at])
            by_partition[ref] += rows if matches is None else [r for r in rows if r.offset in matches[ref]]
    # Stable sorts by one number each give the order of `position`, several times quicker than a sort by it.
    for ref in sorted(by_partition):
        found.rows += sorted(by_partition[ref], key=attrgetter("offset"))
    found.rows.sort(key=attrgetter("due"))
    found.retries = sum(row.level != context.names.waiting for row in found.rows)
    return found


def fetch_retries(context: OpsContext, rows: Sequence[RetryRow]) -> list[ListEntry[Retry]]:
    """Fetch the retries of these rows for a list. Those that have been deleted are left out."""
    retries = with_blockers(Blockers(context), _read_rows(context, rows))
    found = {each.letter.id: each for each in list_entries(context, retries)}
    return [found[key] for row in rows if (key := f"{row.topic}:{row.partition}:{row.offset}") in found]


def _read_rows(context: OpsContext, rows: Sequence[RetryRow]) -> Iterator[Retry]:
    levels = {(row.topic, row.partition, row.offset): row.level for row in rows}
    with closing(fetch_records(context.cluster.clients, context.names.group, list(levels))) as records:
        for record in records:
            if retry := _own_retry(context, levels[record.topic, record.partition, record.offset], record):
                yield retry


def _own_retry(context: OpsContext, level: int, record: Record) -> Retry | None:
    return retry_of(context, level, HeaderBlock(record))
