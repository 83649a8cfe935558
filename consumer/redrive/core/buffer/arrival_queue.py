"""A source partition's records, in offset order, until they are given to the handlers."""

import math
from collections import deque
from collections.abc import Callable

from redrive.core.buffer.delay_queue import NO_ROOM_DELAY
from redrive.core.buffer.offset_tracker import OffsetTracker
from redrive.core.buffer.spill import Spill
from redrive.core.model.record import Record


class ArrivalQueue:
    """Does for `main` what `DelayQueue` does for a level. Its records are all due at once.

    They normally pass straight through. They are spilled only while a new owner reads up to the end of the
    checkpoint that it inherited, if the unfinished records on the way do not fit into the buffer.
    """

    def __init__(self, tracker: OffsetTracker, spill: Spill) -> None:
        self._tracker = tracker
        self._spill = spill
        self._added: list[Record] = []
        self._chunks: deque[list[Record] | int] = deque()  # records in memory, or a slot of the scratch file
        self._in_memory = 0

    def __len__(self) -> int:
        return self._in_memory + self._spill.count

    @property
    def has_spilled(self) -> bool:
        """Whether any record is still in the scratch file."""
        return any(isinstance(chunk, int) for chunk in self._chunks)

    def add(self, record: Record) -> None:
        """Add a record. Call `flush` after adding a batch of them."""
        self._added.append(record)

    def add_all(self, records: list[Record]) -> None:
        """The same as `add` for each record."""
        self._added += records

    def flush(self, now: float, *, spill_all: bool = False) -> None:
        """Queue the added records: in the scratch file if `spill_all` and they fit, else in memory."""
        if not self._added:
            return
        records, self._added = self._added, []
        if spill_all and self._spill.save({(slot := self._spill.new_slot()): records}):
            self._tracker.add_spilled(slot, 0, records)
            self._chunks.append(slot)
        else:
            self._chunks.append(records)
            self._in_memory += len(records)

    def take_due(
        self, now: float, make_room: Callable[[int, float], bool], is_forced: Callable[[int], object]
    ) -> list[Record]:
        """Remove and return the records, up to the first slot for whose size `make_room` returns False."""
        due: list[Record] = []
        while self._chunks:
            chunk = self._chunks[0]
            if isinstance(chunk, list):
                due += chunk
                self._in_memory -= len(chunk)
            elif (loaded := self._load(chunk, make_room)) is None:
                break
            else:
                due += loaded
            self._chunks.popleft()
        return due

    def next_time(self, now: float) -> float:
        """When `take_due` next has something to do."""
        return now + NO_ROOM_DELAY if self._chunks else math.inf

    def _load(self, slot: int, make_room: Callable[[int, float], bool]) -> list[Record] | None:
        # If the room is taken by records that queue behind this slot, waiting for it would never end.
        would_deadlock = 0 < self._in_memory == self._tracker.count
        if not (would_deadlock or make_room(self._spill.bytes_in(slot), 1.0)):
            return None
        # If they are lost they stay open in the checkpoint, and no later record overtakes them.
        if (loaded := self._spill.load(slot)) is None:
            return None
        self._tracker.remove_spilled(slot)
        return loaded
