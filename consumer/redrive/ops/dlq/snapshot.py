"""The dead letters as they stand at one moment. What arrives later is not on the shelf."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from msgspec.structs import replace

from redrive.adapters.kafka.admin.cluster import Place, Span
from redrive.adapters.kafka.consume.scan import scan
from redrive.adapters.kafka.ledger import LedgerReader
from redrive.core.model.dead_letter import DeadLetter, Status
from redrive.core.model.errors import RedriveError
from redrive.core.model.record import Record
from redrive.core.stored.foreign_headers import read_foreign
from redrive.core.stored.header_block import Block
from redrive.core.stored.ledger import Entry, Marks
from redrive.ops.context import Site
from redrive.ops.dlq.selection import Selection


class Shelf:
    def __init__(self, site: Site, earlier: "Shelf | None" = None) -> None:
        self._site = site
        self.topics = site.cluster.topics(site.dlqs)
        if not self.topics:
            cure = "Check the topic's name; the service creates its DLQ when it first runs."
            raise RedriveError(
                f"{', '.join(site.dlqs)} does not exist at {site.cluster.clients.address}. {cure}"
            )
        places = [place for topic in self.topics.values() for place in topic.places]
        self.spans = site.cluster.spans(sorted(places), committed=True)
        if earlier and earlier.topics == self.topics:
            self.marks: dict[Place, Marks] = {
                place: earlier.marks[place].from_(span.first) for place, span in self.spans.items()
            }
            self._ledger: LedgerReader = earlier._ledger
        else:
            self.marks = {place: Marks(span.first) for place, span in self.spans.items()}
            self._ledger = site.ledger_reader()
        self.changed = (
            self.refresh() or earlier is None or (earlier.topics, earlier.spans) != (self.topics, self.spans)
        )

    def later(self) -> "Shelf":
        """The shelf as it stands now, without reading the whole ledger again."""
        return Shelf(self._site, self)

    def refresh(self) -> bool:
        """Take in what has been replayed or discarded since, and tell whether there was any."""
        news = False
        for entry in self._ledger.read():
            if self.concerns(entry):
                self.marks[entry.topic, entry.partition].mark(entry.action, entry.offsets)
                news = True
        return news

    def concerns(self, entry: Entry) -> bool:
        return (entry.topic, entry.partition) in self.marks and entry.log == self.topics[entry.topic].id

    def require_unchanged(self) -> None:
        """A question may stay unanswered for long, and offsets mean nothing in a topic created again."""
        now = self._site.cluster.topics(self.topics)
        for name, topic in self.topics.items():
            if name not in now or now[name].id != topic.id:
                raise RedriveError(f"{name} has been deleted since the preview. Run the command again.")

    def selected(self, selection: Selection) -> Iterator[DeadLetter]:
        return selection.of(self.candidates(selection))

    def candidates(self, selection: Selection) -> Iterator[DeadLetter]:
        """The dead letters in those parts of the log that can hold a selected one."""
        spans = selection.narrow(self.spans)
        if selection.statuses == {Status.PENDING}:
            spans = {
                place: Span(max(span.first, self.marks[place].first_pending), span.end)
                for place, span in spans.items()
            }
        return filter(None, map(self.letter, self.records(spans)))

    def records(self, spans: Mapping[Place, Span]) -> Iterator[Record]:
        site, total = self._site, sum(max(end - first, 0) for first, end in spans.values())
        with closing(scan(site.cluster.clients, site.names.group, spans)) as records:
            yield from site.reporting("Reading dead letters", records, total)

    def letter(self, record: Record) -> DeadLetter | None:
        """`None` for a record that is not this group's."""
        site, block = self._site, Block(record)
        if block.present and block.group == site.names.group:
            envelope, headers = block.envelope(), block.producers_headers
        elif site.named_dlq and not block.present:
            envelope, headers = read_foreign(record, site.names.group)
        else:
            return None
        status = self.marks[record.topic, record.partition].status(record.offset)
        own = replace(record, headers=headers)
        return DeadLetter(own, envelope, site.codec(envelope.handler).plain, status, stored=record)
