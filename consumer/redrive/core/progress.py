"""Which of a partition's records are finished. A mistake in this file loses records."""

from collections import deque

from redrive.core.checkpoint import Checkpoint
from redrive.core.record import Record


class Progress:
    def __init__(self, inherited: Checkpoint, *, keyed: bool) -> None:
        self.position = inherited.offset
        self.unfinished: dict[int, Record] = {}  # in offset order
        self.bytes = 0
        self.log = inherited.log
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
    def count(self) -> int:
        return len(self.unfinished)

    @property
    def oldest(self) -> int | None:
        """The timestamp of the first unfinished record, if it has one."""
        first = next(iter(self.unfinished.values()), None)
        return first.timestamp if first and first.timestamp > 0 else None

    def due_before(self, time: int) -> int:
        return sum(0 < record.due < time for record in self.unfinished.values())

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
        offset = next(iter(self.unfinished), self.position)
        tops = self._tops_from(offset)
        if not tops:
            return Checkpoint(offset, log=self.log)
        end, due_by = max(top for top, _ in tops) + 1, max(due for _, due in tops)
        return Checkpoint(offset, end, due_by, self._open(end, due_by), self._keyed, self.log)

    def _tops_from(self, offset: int) -> list[tuple[int, int]]:
        # Forgetting what the commit has passed lets `due_by` fall again after records were run early.
        latest = self._top_offset, self._top_due
        self._top_offset = self._top_due = -1
        earlier = [(top, due) for top, due in self._tops if top > latest[0] or due > latest[1]]
        self._tops = [(top, due) for top, due in [*earlier, latest] if top >= offset]
        return self._tops

    def _open(self, end: int, due_by: int) -> tuple[int, ...]:
        offsets, keys = [], set()
        for offset, record in self.unfinished.items():
            if offset >= end:
                break
            if record.due <= due_by and record.key not in keys:
                offsets.append(offset)
                if self._keyed and record.key is not None:
                    keys.add(record.key)
        return tuple(offsets)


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
