"""Which of a partition's records are finished. A mistake in this file loses records."""

import bisect
from array import array
from collections import deque
from dataclasses import dataclass, field

from redrive.core.model.record import Record
from redrive.core.stored.checkpoint import Checkpoint

_MOST_OPEN = 50_000  # more never fit into a commit


@dataclass(slots=True)
class Away:
    """Unfinished records that are due in one second, and are not in memory."""

    second: int
    timestamp: int
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    """Ascending."""
    bytes: int = 0

    def add(self, records: list[Record]) -> None:
        self.offsets.extend([record.offset for record in records])
        self.bytes += sum([record.size for record in records])


class Progress:
    def __init__(self, inherited: Checkpoint, *, keyed: bool) -> None:
        self.position = inherited.offset
        self.unfinished: dict[int, Record] = {}
        self.away: dict[int, Away] = {}
        """By their slot in the scratch file."""
        self.bytes = 0
        self.topic_id = inherited.topic_id
        self._keyed = keyed
        self._inherited = inherited
        self._inheritance = _Inheritance(inherited)
        self._parts: dict[int, int] = {}
        # The highest offset and due time finished since the last checkpoint, and those of earlier ones.
        self._top_offset = self._top_due = -1
        self._tops: list[tuple[int, int]] = []

    @property
    def caught_up(self) -> bool:
        """Whether every record that the inherited checkpoint speaks of has been read."""
        return self.position >= self._inherited.end

    @property
    def oldest(self) -> int | None:
        """The earliest timestamp of an unfinished record."""
        times = [each.timestamp for each in self.away.values()]
        if self.unfinished:
            times.append(self.unfinished[min(self.unfinished)].timestamp)
        return min((time for time in times if time > 0), default=None)

    def due_before(self, time: int) -> int:
        away = sum(len(each.offsets) for each in self.away.values() if each.second < time // 1000)
        return away + sum(0 < record.due < time for record in self.unfinished.values())

    def read(self, record: Record) -> bool:
        """Take in the next record, and tell whether it is still to be done."""
        offset = record.offset
        self.position = offset + 1
        self.unfinished[offset] = record
        self.bytes += record.size
        if offset < self._inherited.end and self._inheritance.covers(record):
            self.finish(record)
            return False
        return True

    def split(self, record: Record, parts: int) -> None:
        """The record takes `parts` calls of `finish`."""
        self._parts[record.offset] = parts

    def is_shared(self, record: Record) -> bool:
        return self._parts.get(record.offset, 1) > 1

    def evict(self, record: Record) -> None:
        """It must be put in `away`, or lie behind an unfinished record of its key in a keyed partition."""
        del self.unfinished[record.offset]
        self.bytes -= record.size

    def restore(self, record: Record) -> None:
        self.unfinished[record.offset] = record
        self.bytes += record.size

    def finish(self, record: Record) -> None:
        offset = record.offset
        if self._parts and (left := self._parts.pop(offset, 1) - 1):
            self._parts[offset] = left
            return
        del self.unfinished[offset]
        self.bytes -= record.size
        if offset > self._top_offset:
            self._top_offset = offset
        if record.due > self._top_due:
            self._top_due = record.due

    def checkpoint(self) -> Checkpoint:
        if not self.caught_up:
            # What is unread may be due at any time, so neither `end` nor `due_by` may move.
            return self._inherited
        offset = min(
            [min(self.unfinished, default=self.position), *(each.offsets[0] for each in self.away.values())]
        )
        tops = self._tops_from(offset)
        if not tops:
            return Checkpoint(offset, topic_id=self.topic_id)
        end, due_by = max(top for top, _ in tops) + 1, max(due for _, due in tops)
        whole = Checkpoint(offset, end, due_by, self._open(end, due_by), self._keyed, self.topic_id)
        return whole.cut(whole.open[_MOST_OPEN]) if len(whole.open) > _MOST_OPEN else whole

    def _tops_from(self, offset: int) -> list[tuple[int, int]]:
        # Forgetting what the commit has passed lets `due_by` fall again after records were run early.
        latest = self._top_offset, self._top_due
        self._top_offset = self._top_due = -1
        earlier = [(top, due) for top, due in self._tops if top > latest[0] or due > latest[1]]
        self._tops = [(top, due) for top, due in [*earlier, latest] if top >= offset]
        return self._tops

    def _open(self, end: int, due_by: int) -> tuple[int, ...]:
        offsets, keys = [], set()
        for offset in sorted(offset for offset in self.unfinished if offset < end):
            record = self.unfinished[offset]
            if record.due <= due_by and record.key not in keys:
                offsets.append(offset)
                if self._keyed and record.key is not None:
                    keys.add(record.key)
        for away in self.away.values():
            if away.second * 1000 <= due_by:
                offsets += away.offsets[: bisect.bisect_left(away.offsets, end)]
        return tuple(sorted(offsets))


class _Inheritance:
    """Reads a checkpoint against the records below its end, in offset order."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._open = deque(checkpoint.open)
        self._open_keys: set[bytes] = set()
        self._void = False

    def covers(self, record: Record) -> bool:
        keyed = self._checkpoint.keyed
        while self._open and self._open[0] < record.offset:
            # Compaction removed an open record, and with it the key that it stood for.
            self._open.popleft()
            self._void |= keyed
        if self._open and self._open[0] == record.offset:
            self._open.popleft()
            if keyed and record.key is not None:
                self._open_keys.add(record.key)
            return False
        return not self._void and record.due <= self._checkpoint.due_by and record.key not in self._open_keys
