"""A count of the dead letters, kept up to date by reading only what is new."""

import bisect
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from redrive.adapters.kafka.admin.cluster import Place, Span
from redrive.core.model.dead_letter import Status
from redrive.core.util.units import to_milliseconds
from redrive.ops.context import Site
from redrive.ops.dlq.selection import Kind
from redrive.ops.dlq.snapshot import Shelf
from redrive.ops.dlq.stats import MOST_CAUSES, OTHER


class Row(NamedTuple):
    place: Place
    offset: int
    failed_at: int
    kind: Kind
    status: Status


@dataclass
class _Column:
    """One partition's letters, at 20 bytes each."""

    log: str
    read_to: int
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    times: "array[int]" = field(default_factory=lambda: array("q"))
    kinds: "array[int]" = field(default_factory=lambda: array("i"))


class Census:
    def __init__(self, site: Site, *, only_pending: bool = True) -> None:
        self.samples: dict[str, str] = {}
        """An error message for each cause."""
        self.shelf: Shelf | None = None
        self._site = site
        self._only_pending = only_pending
        self._columns: dict[Place, _Column] = {}
        self._numbers: dict[Kind, int] = {}

    def update(self) -> bool:
        """Tells whether anything has changed."""
        shelf = self.shelf = Shelf(self._site) if self.shelf is None else self.shelf.later()
        self._columns = {place: self._column(shelf, place) for place in shelf.spans}
        unread = {place: Span(self._columns[place].read_to, span.end) for place, span in shelf.spans.items()}
        for record in shelf.records(unread):
            column = self._columns[record.topic, record.partition]
            if letter := shelf.letter(record):
                kind = Kind.of(letter)
                if kind.cause.id not in self.samples and len(self.samples) >= MOST_CAUSES:
                    kind = kind._replace(cause=OTHER)
                self.samples.setdefault(kind.cause.id, letter.error_message)
                column.kinds.append(self._numbers.setdefault(kind, len(self._numbers)))
                column.times.append(to_milliseconds(letter.failed_at))
                column.offsets.append(record.offset)
            column.read_to = record.offset + 1
        for place, span in shelf.spans.items():
            self._columns[place].read_to = span.end
        return shelf.changed

    @property
    def kinds(self) -> list[Kind]:
        return list(self._numbers)

    def rows(self) -> Iterator[Row]:
        kinds = self.kinds
        marks = self.shelf.marks if self.shelf else {}
        for place, column in self._columns.items():
            status = marks[place].status
            for offset, time, number in zip(column.offsets, column.times, column.kinds, strict=True):
                yield Row(place, offset, time, kinds[number], status(offset))

    def pending(self, topic: str | None = None) -> tuple[int, int | None]:
        """How many, and when the oldest failed."""
        count, oldest = 0, None
        for place, column in self._columns.items():
            if self.shelf is None or topic not in (None, place[0]):
                continue
            status = self.shelf.marks[place].status
            times = [
                time
                for offset, time in zip(column.offsets, column.times, strict=True)
                if status(offset) is Status.PENDING
            ]
            if times:
                count, oldest = count + len(times), min(oldest or times[0], min(times))
        return count, oldest

    def _column(self, shelf: Shelf, place: Place) -> _Column:
        log = shelf.topics[place[0]].id
        start = shelf.marks[place].first_pending if self._only_pending else shelf.spans[place].first
        column = self._columns.get(place)
        if column is None or column.log != log:
            return _Column(log, start)
        gone = bisect.bisect_left(column.offsets, start)
        kept = column.offsets[gone:], column.times[gone:], column.kinds[gone:]
        return _Column(log, max(column.read_to, start), *kept) if gone or start > column.read_to else column
