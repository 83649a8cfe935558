"""Reads the dead letters that are in the DLQ at one moment."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from msgspec.structs import replace

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef
from redrive.adapters.kafka.consume.scan import scan
from redrive.adapters.kafka.ledger import LedgerReader
from redrive.core.model.dead_letter import DeadLetter, Status
from redrive.core.model.errors import RedriveError
from redrive.core.model.record import Record
from redrive.core.stored.foreign_headers import read_foreign
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.stored.ledger import Entry, Marks
from redrive.ops.context import OpsContext
from redrive.ops.dlq.selection import Selection


class DlqSnapshot:
    """The offset ranges of a service's DLQs at one moment, and the status of each offset.

    Records that arrive later are not included. Creating a snapshot raises `RedriveError` if no DLQ exists.
    `changed` says whether anything differs from the `earlier` snapshot.
    """

    def __init__(self, context: OpsContext, earlier: "DlqSnapshot | None" = None) -> None:
        self._context = context
        self.topics = context.cluster.topics(context.dlqs)
        if not self.topics:
            cure = "Check the topic's name; the service creates its DLQ when it first runs."
            raise RedriveError(
                f"{', '.join(context.dlqs)} does not exist at {context.cluster.clients.address}. {cure}"
            )
        refs = [ref for topic in self.topics.values() for ref in topic.refs]
        self.offset_ranges = context.cluster.offset_ranges(sorted(refs), committed=True)
        if earlier and earlier.topics == self.topics:
            self.marks: dict[PartitionRef, Marks] = {
                ref: earlier.marks[ref].starting_at(offset_range.first)
                for ref, offset_range in self.offset_ranges.items()
            }
            self._ledger: LedgerReader = earlier._ledger
        else:
            self.marks = {ref: Marks(offset_range.first) for ref, offset_range in self.offset_ranges.items()}
            self._ledger = context.ledger_reader()
        self.changed = (
            self.read_ledger()
            or earlier is None
            or (earlier.topics, earlier.offset_ranges) != (self.topics, self.offset_ranges)
        )

    def updated(self) -> "DlqSnapshot":
        """Return a new snapshot of the present state, reading only the new ledger entries."""
        return DlqSnapshot(self._context, self)

    def read_ledger(self) -> bool:
        """Apply the ledger entries written since the last read, and return whether there were any."""
        found = False
        for entry in self._ledger.read():
            if self._applies(entry):
                self.marks[entry.topic, entry.partition].mark(entry.action, entry.offsets)
                found = True
        return found

    def _applies(self, entry: Entry) -> bool:
        return (entry.topic, entry.partition) in self.marks and entry.topic_id == self.topics[entry.topic].id

    def require_unchanged(self) -> None:
        """Raise `RedriveError` if a DLQ has been deleted or recreated since the snapshot was taken.

        A confirmation can take a long time, and in a recreated topic the same offsets name other records.
        """
        now = self._context.cluster.topics(self.topics)
        for name, topic in self.topics.items():
            if name not in now or now[name].id != topic.id:
                raise RedriveError(f"{name} has been deleted since the preview. Run the command again.")

    def selected(self, selection: Selection) -> Iterator[DeadLetter]:
        """Yield the dead letters that match the selection."""
        return selection.apply(self.candidates(selection))

    def candidates(self, selection: Selection) -> Iterator[DeadLetter]:
        """Yield the dead letters in the offset ranges that can hold a match, without filtering them."""
        offset_ranges = selection.narrow(self.offset_ranges)
        if selection.statuses == {Status.PENDING}:
            offset_ranges = {
                ref: OffsetRange(max(offset_range.first, self.marks[ref].first_pending), offset_range.end)
                for ref, offset_range in offset_ranges.items()
            }
        return filter(None, map(self.letter, self.records(offset_ranges)))

    def records(self, offset_ranges: Mapping[PartitionRef, OffsetRange]) -> Iterator[Record]:
        """Yield the raw records in these offset ranges, and report progress."""
        context, total = self._context, sum(max(end - first, 0) for first, end in offset_ranges.values())
        with closing(scan(context.cluster.clients, context.names.group, offset_ranges)) as records:
            yield from context.track_progress("Reading dead letters", records, total)

    def letter(self, record: Record) -> DeadLetter | None:
        """Convert a record to a dead letter, or return `None` if it does not belong to this group.

        In an explicitly named DLQ, a record without a header block is read as another system's dead letter.
        """
        context, block = self._context, HeaderBlock(record)
        if block.present and block.group == context.names.group:
            envelope, headers = block.envelope(), block.producer_headers
        elif context.has_explicit_dlq and not block.present:
            envelope, headers = read_foreign(record, context.names.group)
        else:
            return None
        status = self.marks[record.topic, record.partition].status(record.offset)
        stripped = replace(record, headers=headers)
        return DeadLetter(stripped, envelope, context.codec(envelope.handler).plain, status, stored=record)
