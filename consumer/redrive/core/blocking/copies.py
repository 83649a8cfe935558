"""The unfinished copies in one partition of a retry topic, the waiting topic or a DLQ."""

from array import array
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from redrive.core.model.dead_letter import Status
from redrive.core.stored.checkpoint import Checkpoint, CheckpointReader
from redrive.core.stored.checkpoint_records import joined
from redrive.core.stored.ledger import Entry, Marks


class Log(NamedTuple):
    """A partition as Kafka has it now. It holds the offsets from `first` up to `end`."""

    topic_id: str
    first: int
    end: int


class Copies:
    """Keeps five numbers for each copy, in arrays of the same length, and no payload.

    Attributes:
        start: No record below this offset is unfinished.
        position: The next offset to read.
        keys: The key that each copy blocks.
        values: Each copy's due time, or for a dead letter its origin offset.
        sizes: Each copy's length in bytes.
        sources: A number for each copy's source partition.
    """

    def __init__(self, log: Log) -> None:
        self.start = self.position = log.first
        self.keys, self.values, self.sizes, self.sources = array("q"), array("q"), array("i"), array("i")
        self._offsets = array("q")
        self._topic_id = log.topic_id
        self._committed = Checkpoint(log.first)
        self._pieces: dict[int, bytes | None] = {}
        self._entries: list[Entry] = []
        self._marks = Marks(log.first)
        self._is_finished: Callable[[int, int], bool] | None = None
        self._is_checked = True

    def follow_commit(self, log: Log, checkpoint: Checkpoint) -> bool:
        """Take the stage's latest commit. Returns False if the partition must be read again."""
        if not self._follow(log, checkpoint.offset):
            return False
        checkpoint = replace(checkpoint, witness=None, levels=(), saved=0)
        if checkpoint != self._committed:
            self._committed, self._is_checked = checkpoint, False
            self._is_finished = CheckpointReader(checkpoint).is_finished
        return True

    def follow_marks(self, log: Log, entries: list[Entry]) -> bool:
        """Take all of the ledger's entries for this partition. The result is as for `follow_commit`."""
        if entries[: len(self._entries)] != self._entries:
            return False
        for entry in entries[len(self._entries) :]:
            self._marks.mark(entry.action, entry.offsets)
            self._is_checked = False
        self._entries = entries
        self._is_finished = lambda offset, _: self._marks.status(offset) is not Status.PENDING
        return self._follow(log, self._marks.first_pending)

    def add(self, offset: int, keys: Iterable[int], value: int, size: int, source: int) -> None:
        """Keep a copy that has just been read, unless it is finished."""
        for key in () if self._is_finished and self._is_finished(offset, value) else keys:
            self._offsets.append(offset)
            self.keys.append(key)
            self.values.append(value)
            self.sizes.append(size)
            self.sources.append(source)

    def add_piece(self, offset: int, value: bytes | None) -> None:
        """Keep a record of a large checkpoint, to which this commit or a later one may point."""
        if offset >= min(self._committed.whole, default=0):
            self._pieces[offset] = value

    def remove_finished(self) -> bool:
        """Call this after reading to the end. Returns whether a copy was removed."""
        if self._is_checked:
            return False
        self._is_checked, is_finished, start = True, self._is_finished, self.start
        oldest = min(self._committed.whole, default=start)
        self._pieces = {offset: value for offset, value in self._pieces.items() if offset >= oldest}
        if self._committed.whole:
            is_finished = CheckpointReader(joined(self._committed, self._pieces)).is_finished
        kept = [
            offset >= start and not (is_finished and is_finished(offset, value))
            for offset, value in zip(self._offsets, self.values, strict=True)
        ]
        for numbers in (self._offsets, self.keys, self.values, self.sizes, self.sources):
            numbers[:] = array(numbers.typecode, compress(numbers, kept))
        return not all(kept)

    def _follow(self, log: Log, first_unfinished: int) -> bool:
        start = max(first_unfinished, log.first)
        if log.topic_id != self._topic_id or start < self.start or log.end < self.position:
            return False
        self._is_checked &= start == self.start
        # Marks may name offsets past the end, which Kafka will give to later dead letters.
        self.start = min(start, log.end)
        self.position = max(self.position, self.start)
        return True
