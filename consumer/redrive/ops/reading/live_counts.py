"""Keeps counts of the dead letters up to date by reading only the DLQ's new records."""

from collections import defaultdict
from functools import partial
from itertools import repeat
from operator import attrgetter

from msgspec import Struct

from redrive.adapters.kafka.admin.cluster import PartitionRef
from redrive.adapters.kafka.consume.records import to_record, without_payload
from redrive.adapters.kafka.consume.tail import Tail
from redrive.core.classify.fingerprint import Cause
from redrive.core.model.dead_letter import Status
from redrive.core.model.record import Record
from redrive.core.redaction.quotes import UNKNOWN_TEXT
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.util.units import to_milliseconds
from redrive.ops.base.context import OpsContext
from redrive.ops.base.topic_index import TopicIndex
from redrive.ops.reading.snapshot import DlqSnapshot
from redrive.ops.selection.stats import BlockKinds, Kind


class Row(Struct, gc=False):
    """The summary of one dead letter. `failed_at` is in epoch milliseconds.

    `kind` is an index into `LiveCounts.kinds`.
    """

    ref: PartitionRef
    offset: int
    failed_at: int
    kind: int
    status: Status

    def position(self) -> tuple[int, str, int, int]:
        """Return a key that ascends from the newest dead letter to the oldest."""
        return -self.failed_at, *self.ref, -self.offset


class LiveCounts:
    """Holds a compact summary of each dead letter, for the status command, the metrics and the console.

    With `only_pending`, it skips the records before each partition's first pending dead letter, and reads
    only what `pending` needs.
    """

    def __init__(self, context: OpsContext, *, only_pending: bool = True) -> None:
        self.samples: dict[Cause, str] = {}
        """One example error message for each cause."""
        self.snapshot: DlqSnapshot | None = None
        self._context = context
        self._only_pending = only_pending
        # Another system's dead letters keep their times in other headers.
        self._only_times = only_pending and not context.has_explicit_dlq
        self._index = self._empty_index()
        self._kind_indexes: dict[Kind, int] = {}
        self._block_kinds = BlockKinds(context.names.group)
        self._hidden: Record | None = None

    def update(self) -> bool:
        """Read the new dead letters and ledger entries, and return whether anything has changed."""
        snapshot = self.snapshot = (
            DlqSnapshot(self._context) if self.snapshot is None else self.snapshot.updated()
        )
        is_revised = self._forget_hidden_errors(snapshot)
        # A range's start moves back if the ledger has lost marks.
        ranges = (
            snapshot.pending_ranges(snapshot.offset_ranges) if self._only_pending else snapshot.offset_ranges
        )
        summarise = self._time_of if self._only_times else partial(self._kind_and_time_of, snapshot)
        on_progress = partial(self._context.progress, "Reading dead letters")
        self._index.update(self._context.cluster, snapshot.topics, ranges, summarise, on_progress)
        return snapshot.changed or is_revised

    @property
    def kinds(self) -> list[Kind]:
        """All distinct kinds of dead letter that have been seen."""
        return list(self._kind_indexes)

    def rows(self) -> list[Row]:
        """Return the summary of each dead letter in the order of `Row.position`, as of the last update."""
        marks = self.snapshot.marks if self.snapshot else {}
        by_partition = defaultdict[PartitionRef, list[Row]](list)
        for ref, kind, (offsets, times) in self._index.groups():
            by_partition[ref] += map(
                Row, repeat(ref), offsets, times, repeat(kind), map(marks[ref].status, offsets)
            )
        rows: list[Row] = []
        for ref in sorted(by_partition):
            rows += sorted(by_partition.pop(ref), key=attrgetter("offset"), reverse=True)
        # The sort is stable, so rows of the same time keep the order in which they were added.
        rows.sort(key=attrgetter("failed_at"), reverse=True)
        return rows

    def pending(self, topic: str | None = None) -> tuple[int, int | None]:
        """Return the number of pending dead letters, and when the oldest failed (epoch milliseconds).

        `topic` limits the count to one DLQ.
        """
        count, oldest = 0, None
        for ref, _, (offsets, failed_at) in self._index.groups():
            if self.snapshot is None or topic not in (None, ref[0]):
                continue
            status = self.snapshot.marks[ref].status
            times = [
                time
                for offset, time in zip(offsets, failed_at, strict=True)
                if status(offset) is Status.PENDING
            ]
            if times:
                count, oldest = count + len(times), min(oldest or times[0], min(times))
        return count, oldest

    def _empty_index(self) -> TopicIndex[int]:
        needs_payloads = self._context.redaction and not self._only_times
        return TopicIndex(
            Tail(self._context.names.group, to_record if needs_payloads else without_payload), 1
        )

    def _time_of(self, record: Record) -> tuple[int, list[int]] | None:
        block = HeaderBlock(record)
        return (0, [block.failed_at]) if block.group == self._context.names.group else None

    def _kind_and_time_of(self, snapshot: DlqSnapshot, record: Record) -> tuple[int, list[int]] | None:
        block = HeaderBlock(record)
        if not self._context.redaction and (kind := self._block_kinds.of(block)):
            message, failed_at = block.error_message, block.failed_at
        elif letter := snapshot.letter(record):
            kind, message, failed_at = (
                Kind.of(letter),
                letter.error_message,
                to_milliseconds(letter.failed_at),
            )
        else:
            return None
        if message == UNKNOWN_TEXT:
            self._hidden = record
        kind = kind.limited(self.samples, message)
        return self._kind_indexes.setdefault(kind, len(self._kind_indexes)), [failed_at]

    def _forget_hidden_errors(self, snapshot: DlqSnapshot) -> bool:
        """Start over once errors can be read that `redact` hid while the registry was unavailable."""
        if (record := self._hidden) is None:
            return False
        letter = snapshot.letter(record) if (record.topic, record.partition) in snapshot.marks else None
        if letter and letter.error_message == UNKNOWN_TEXT:
            return False
        self._hidden, self._index = None, self._empty_index()
        return True
