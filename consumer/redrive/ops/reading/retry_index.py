"""Keeps a summary of each waiting retry up to date by reading only the levels' new records."""

import bisect
import threading
from array import array
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import compress

from redrive.adapters.kafka.admin.cluster import Cluster, OffsetRange, PartitionRef, Topic
from redrive.adapters.kafka.consume.records import without_payload
from redrive.adapters.kafka.consume.scan import scan
from redrive.adapters.kafka.consume.starts import Start, find_starts
from redrive.core.model.plan import Names
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.header_block import Attempts
from redrive.core.stored.retry_summary import RetrySummaries

_REPORT_EVERY = 2000
_Report = Callable[[int, int], None]


def _column() -> "array[int]":
    return array("q")


@dataclass(slots=True)
class RetryColumns:
    """The summaries of some retries of one partition, in parallel arrays that take 32 bytes per retry.

    They are in offset order. Times are in epoch milliseconds, and `since` is that of `HeaderBlock.waiting`.
    """

    offsets: "array[int]" = field(default_factory=_column)
    due: "array[int]" = field(default_factory=_column)
    failed_at: "array[int]" = field(default_factory=_column)
    since: "array[int]" = field(default_factory=_column)

    def __iter__(self) -> Iterator["array[int]"]:
        return iter((self.offsets, self.due, self.failed_at, self.since))

    def drop_below(self, offset: int) -> None:
        count = bisect.bisect_left(self.offsets, offset)
        for column in self:
            del column[:count]

    def unfinished(self, checkpoint: Checkpoint) -> "RetryColumns":
        """Return a copy without the retries that the checkpoint shows as finished. No level's is keyed."""
        covered = bisect.bisect_left(self.offsets, checkpoint.end)
        due_by, still_open = checkpoint.due_by, set(checkpoint.open)
        pairs = zip(self.offsets[:covered], self.due, strict=False)
        keep = [due > due_by or offset in still_open for offset, due in pairs]
        return RetryColumns(*(array("q", compress(column, keep)) + column[covered:] for column in self))


@dataclass(frozen=True)
class WaitingRetries:
    """The unfinished retries of one level at one moment.

    Attributes:
        topics: The level's topics.
        starts: Where the level's group would resume each partition.
        offset_ranges: The offsets that were looked at.
        groups: The retries, by partition and by how far they have come. No group is empty.
    """

    topics: dict[str, Topic]
    starts: dict[PartitionRef, Start]
    offset_ranges: dict[PartitionRef, OffsetRange]
    groups: list[tuple[PartitionRef, Attempts, RetryColumns]]


@dataclass(slots=True)
class _Partition:
    """Finished retries are kept until the committed offset passes them, as a later commit may reopen them."""

    topic_id: str
    read_from: int
    read_to: int
    columns: dict[Attempts, RetryColumns] = field(default_factory=dict)


class RetryIndex:
    """Holds the summaries of one level's retries. Several threads may share it."""

    def __init__(self, names: Names, level: int) -> None:
        self._names, self._level = names, level
        self._partitions: dict[PartitionRef, _Partition] = {}
        self._progress = 0, 0
        self._lock = threading.Lock()

    def read(self, cluster: Cluster, report: _Report = lambda *_: None) -> WaitingRetries:
        """Read the commits and the new records, and return what waits.

        `report` receives the count done and the total, also while another thread is doing the reading. If it
        raises, what has been read so far is kept.
        """
        while not self._lock.acquire(timeout=0.1):
            report(*self._progress)
        try:
            return self._read(cluster, report)
        finally:
            self._progress = 0, 0
            self._lock.release()

    def _read(self, cluster: Cluster, report: _Report) -> WaitingRetries:
        group, topics = self._names.stage_group(self._level), cluster.topics(self._names.topics(self._level))
        starts = find_starts(cluster, group, (ref for topic in topics.values() for ref in topic.refs))
        self._partitions = {ref: self._current(ref, topics[ref[0]], start) for ref, start in starts.items()}
        unread = {
            ref: OffsetRange(self._partitions[ref].read_to, start.offset_range.end)
            for ref, start in starts.items()
        }
        self._add(cluster, group, unread, report)
        groups = [
            (ref, attempts, waiting)
            for ref, partition in self._partitions.items()
            for attempts, columns in partition.columns.items()
            if (waiting := columns.unfinished(starts[ref].checkpoint)).offsets
        ]
        read = {ref: OffsetRange(each.read_from, each.read_to) for ref, each in self._partitions.items()}
        return WaitingRetries(topics, starts, read, groups)

    def _current(self, ref: PartitionRef, topic: Topic, start: Start) -> _Partition:
        """Return a partition's summaries from its committed offset on."""
        stored, first = self._partitions.get(ref), start.checkpoint.offset
        # It starts empty if the topic was recreated, the group's offset was moved back, or the log was cut.
        if (
            stored is None
            or stored.topic_id != topic.id
            or first < stored.read_from
            or start.offset_range.end < stored.read_to
        ):
            return _Partition(topic.id, first, first)
        for columns in stored.columns.values():
            columns.drop_below(first)
        kept = {attempts: columns for attempts, columns in stored.columns.items() if columns.offsets}
        return _Partition(topic.id, first, max(stored.read_to, first), kept)

    def _add(
        self, cluster: Cluster, group: str, unread: dict[PartitionRef, OffsetRange], report: _Report
    ) -> None:
        total, own_group = sum(end - first for first, end in unread.values()), self._names.group
        summaries = RetrySummaries()
        with closing(scan(cluster.clients, group, unread, without_payload)) as records:
            for done, record in enumerate(records):
                if not done % _REPORT_EVERY:
                    self._progress = done, total
                    report(done, total)
                partition = self._partitions[record.topic, record.partition]
                its_group, attempts, due, failed_at, since = summaries.of(record)
                if its_group == own_group:
                    if (columns := partition.columns.get(attempts)) is None:
                        columns = partition.columns[attempts] = RetryColumns()
                    columns.offsets.append(record.offset)
                    columns.due.append(due)
                    columns.failed_at.append(failed_at)
                    columns.since.append(since)
                # It never skips to the range's end, because the scan stops early at an open transaction.
                partition.read_to = record.offset + 1
