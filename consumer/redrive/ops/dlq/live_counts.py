"""A count of the dead letters, kept up to date by reading only what is new."""

import bisect
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef
from redrive.core.model.dead_letter import Status
from redrive.core.util.units import to_milliseconds
from redrive.ops.context import OpsContext
from redrive.ops.dlq.selection import Kind
from redrive.ops.dlq.snapshot import DlqSnapshot
from redrive.ops.dlq.stats import MOST_CAUSES, OTHER


class Row(NamedTuple):
    ref: PartitionRef
    offset: int
    failed_at: int
    kind: Kind
    status: Status


@dataclass
class _Column:
    """One partition's letters, at 20 bytes each."""

    topic_id: str
    read_to: int
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    times: "array[int]" = field(default_factory=lambda: array("q"))
    kinds: "array[int]" = field(default_factory=lambda: array("i"))


class LiveCounts:
    def __init__(self, context: OpsContext, *, only_pending: bool = True) -> None:
        self.samples: dict[str, str] = {}
        """An error message for each cause."""
        self.snapshot: DlqSnapshot | None = None
        self._context = context
        self._only_pending = only_pending
        self._columns: dict[PartitionRef, _Column] = {}
        self._numbers: dict[Kind, int] = {}

    def update(self) -> bool:
        """Tells whether anything has changed."""
        snapshot = self.snapshot = (
            DlqSnapshot(self._context) if self.snapshot is None else self.snapshot.later()
        )
        self._columns = {ref: self._column(snapshot, ref) for ref in snapshot.offset_ranges}
        unread = {
            ref: OffsetRange(self._columns[ref].read_to, offset_range.end)
            for ref, offset_range in snapshot.offset_ranges.items()
        }
        for record in snapshot.records(unread):
            column = self._columns[record.topic, record.partition]
            if letter := snapshot.letter(record):
                kind = Kind.of(letter)
                if kind.cause.id not in self.samples and len(self.samples) >= MOST_CAUSES:
                    kind = kind._replace(cause=OTHER)
                self.samples.setdefault(kind.cause.id, letter.error_message)
                column.kinds.append(self._numbers.setdefault(kind, len(self._numbers)))
                column.times.append(to_milliseconds(letter.failed_at))
                column.offsets.append(record.offset)
            column.read_to = record.offset + 1
        for ref, offset_range in snapshot.offset_ranges.items():
            self._columns[ref].read_to = offset_range.end
        return snapshot.changed

    @property
    def kinds(self) -> list[Kind]:
        return list(self._numbers)

    def rows(self) -> Iterator[Row]:
        kinds = self.kinds
        marks = self.snapshot.marks if self.snapshot else {}
        for ref, column in self._columns.items():
            status = marks[ref].status
            for offset, time, number in zip(column.offsets, column.times, column.kinds, strict=True):
                yield Row(ref, offset, time, kinds[number], status(offset))

    def pending(self, topic: str | None = None) -> tuple[int, int | None]:
        """How many, and when the oldest failed."""
        count, oldest = 0, None
        for ref, column in self._columns.items():
            if self.snapshot is None or topic not in (None, ref[0]):
                continue
            status = self.snapshot.marks[ref].status
            times = [
                time
                for offset, time in zip(column.offsets, column.times, strict=True)
                if status(offset) is Status.PENDING
            ]
            if times:
                count, oldest = count + len(times), min(oldest or times[0], min(times))
        return count, oldest

    def _column(self, snapshot: DlqSnapshot, ref: PartitionRef) -> _Column:
        topic_id = snapshot.topics[ref[0]].id
        start = snapshot.marks[ref].first_pending if self._only_pending else snapshot.offset_ranges[ref].first
        column = self._columns.get(ref)
        if column is None or column.topic_id != topic_id:
            return _Column(topic_id, start)
        gone = bisect.bisect_left(column.offsets, start)
        kept = column.offsets[gone:], column.times[gone:], column.kinds[gone:]
        return (
            _Column(topic_id, max(column.read_to, start), *kept) if gone or start > column.read_to else column
        )
