"""Keeps counts of the dead letters up to date by reading only the DLQ's new records."""

import bisect
from array import array
from dataclasses import dataclass, field
from itertools import repeat
from operator import attrgetter

from msgspec import Struct

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef
from redrive.adapters.kafka.consume.records import without_payload
from redrive.core.model.dead_letter import Status
from redrive.core.model.record import Record
from redrive.core.redaction.quotes import UNKNOWN_TEXT
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.util.units import to_milliseconds
from redrive.ops.base.context import OpsContext
from redrive.ops.reading.snapshot import DlqSnapshot
from redrive.ops.selection.filters import Kind
from redrive.ops.selection.stats import MAX_CAUSES, OTHER_CAUSE


class Row(Struct, gc=False):
    """The summary of one dead letter. `failed_at` is in epoch milliseconds.

    `kind` is an index into `LiveCounts.kinds`.
    """

    ref: PartitionRef
    offset: int
    failed_at: int
    kind: int
    status: Status

    def position(self) -> tuple[int, str, int, int, str]:
        """Return a key that ascends from the newest dead letter to the oldest."""
        return -self.failed_at, *self.ref, -self.offset, ""


@dataclass
class _PartitionRows:
    """The summaries of one partition's dead letters, in parallel arrays that take 20 bytes per letter."""

    topic_id: str
    read_from: int
    read_to: int
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    times: "array[int]" = field(default_factory=lambda: array("q"))
    kinds: "array[int]" = field(default_factory=lambda: array("i"))


class LiveCounts:
    """Holds a compact summary of each dead letter, for the status command, the metrics and the console.

    With `only_pending`, it skips the records before each partition's first pending dead letter, and reads
    only what `pending` needs.
    """

    def __init__(self, context: OpsContext, *, only_pending: bool = True) -> None:
        self.samples: dict[str, str] = {}
        """One example error message for each cause id."""
        self.snapshot: DlqSnapshot | None = None
        self._context = context
        self._only_pending = only_pending
        self._partitions: dict[PartitionRef, _PartitionRows] = {}
        self._kind_indexes: dict[Kind, int] = {}
        self._hidden: Record | None = None

    def update(self) -> bool:
        """Read the new dead letters and ledger entries, and return whether anything has changed."""
        snapshot = self.snapshot = (
            DlqSnapshot(self._context) if self.snapshot is None else self.snapshot.updated()
        )
        is_revised = self._forget_hidden_errors(snapshot)
        self._partitions = {ref: self._current_rows(snapshot, ref) for ref in snapshot.offset_ranges}
        unread = {
            ref: OffsetRange(self._partitions[ref].read_to, offset_range.end)
            for ref, offset_range in snapshot.offset_ranges.items()
        }
        # Another system's dead letters keep their times in other headers.
        if self._only_pending and not self._context.has_explicit_dlq:
            self._read_times(snapshot, unread)
        else:
            self._read_letters(snapshot, unread)
        for ref, offset_range in snapshot.offset_ranges.items():
            self._partitions[ref].read_to = offset_range.end
        return snapshot.changed or is_revised

    @property
    def kinds(self) -> list[Kind]:
        """All distinct kinds of dead letter that have been seen."""
        return list(self._kind_indexes)

    def rows(self) -> list[Row]:
        """Return the summary of each dead letter in the order of `Row.position`, as of the last update."""
        marks = self.snapshot.marks if self.snapshot else {}
        rows: list[Row] = []
        for ref, stored in sorted(self._partitions.items()):
            offsets, statuses = stored.offsets[::-1], map(marks[ref].status, reversed(stored.offsets))
            rows += map(Row, repeat(ref), offsets, stored.times[::-1], stored.kinds[::-1], statuses)
        # The sort is stable, so rows of the same time keep the order in which they were added.
        rows.sort(key=attrgetter("failed_at"), reverse=True)
        return rows

    def pending(self, topic: str | None = None) -> tuple[int, int | None]:
        """Return the number of pending dead letters, and when the oldest failed (epoch milliseconds).

        `topic` limits the count to one DLQ.
        """
        count, oldest = 0, None
        for ref, stored in self._partitions.items():
            if self.snapshot is None or topic not in (None, ref[0]):
                continue
            status = self.snapshot.marks[ref].status
            times = [
                time
                for offset, time in zip(stored.offsets, stored.times, strict=True)
                if status(offset) is Status.PENDING
            ]
            if times:
                count, oldest = count + len(times), min(oldest or times[0], min(times))
        return count, oldest

    def _read_times(self, snapshot: DlqSnapshot, unread: dict[PartitionRef, OffsetRange]) -> None:
        group = self._context.names.group
        for record in snapshot.records(unread, without_payload):
            stored, block = self._partitions[record.topic, record.partition], HeaderBlock(record)
            if block.group == group:
                stored.times.append(block.failed_at())
                stored.offsets.append(record.offset)
            stored.read_to = record.offset + 1

    def _read_letters(self, snapshot: DlqSnapshot, unread: dict[PartitionRef, OffsetRange]) -> None:
        for record in snapshot.records(unread):
            stored = self._partitions[record.topic, record.partition]
            if letter := snapshot.letter(record):
                if letter.error_message == UNKNOWN_TEXT:
                    self._hidden = record
                kind = Kind.of(letter)
                if kind.cause.id not in self.samples and len(self.samples) >= MAX_CAUSES:
                    kind = kind._replace(cause=OTHER_CAUSE)
                self.samples.setdefault(kind.cause.id, letter.error_message)
                stored.kinds.append(self._kind_indexes.setdefault(kind, len(self._kind_indexes)))
                stored.times.append(to_milliseconds(letter.failed_at))
                stored.offsets.append(record.offset)
            stored.read_to = record.offset + 1

    def _forget_hidden_errors(self, snapshot: DlqSnapshot) -> bool:
        """Start over once errors can be read that `redact` hid while the registry was unavailable."""
        if (record := self._hidden) is None:
            return False
        letter = snapshot.letter(record) if (record.topic, record.partition) in snapshot.marks else None
        if letter and letter.error_message == UNKNOWN_TEXT:
            return False
        self._hidden, self._partitions = None, {}
        return True

    def _current_rows(self, snapshot: DlqSnapshot, ref: PartitionRef) -> _PartitionRows:
        """Return a partition's rows without those that are obsolete. A recreated topic starts empty."""
        topic_id = snapshot.topics[ref[0]].id
        start = snapshot.marks[ref].first_pending if self._only_pending else snapshot.offset_ranges[ref].first
        stored = self._partitions.get(ref)
        # The start moves back if the ledger has lost marks. The records before the old start were never read.
        if stored is None or stored.topic_id != topic_id or start < stored.read_from:
            return _PartitionRows(topic_id, start, start)
        if start == stored.read_from:
            return stored
        dropped = bisect.bisect_left(stored.offsets, start)
        kept = stored.offsets[dropped:], stored.times[dropped:], stored.kinds[dropped:]
        return _PartitionRows(topic_id, start, max(stored.read_to, start), *kept)
