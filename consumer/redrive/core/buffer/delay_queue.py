"""A partition's retries, ordered by due time. Those that are not due soon wait in the scratch file."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable

from redrive.core.buffer.offset_tracker import OffsetTracker
from redrive.core.buffer.spill import Spill
from redrive.core.model.record import Record

# A retry that is due more than this many seconds from now is spilled.
_SPILL_BEYOND = 3.0
# Nothing else runs while a slot is loaded. So slots are small, and their load times are spread over half
# a second. Multiples of the golden ratio spread evenly, however many slots there are.
_MAX_SLOT_BYTES = 256 << 10
_GOLDEN_RATIO = 0.618
# A slot is loaded at least this many seconds before its retries begin to be due.
_LOAD_AHEAD = 0.15
# Slots are loaded only up to this fraction of the partition's share, which leaves room to go on reading. A
# retry that is still unread in Kafka may be due sooner than any of theirs.
_LOAD_BELOW = 0.7
# A slot that has waited this many seconds for room may use the whole share. Otherwise a backlog in Kafka
# would keep the buffer above that fraction, and the oldest retries would run last.
_MAX_LOAD_WAIT = 2.0
# How soon to try again when a slot should be loaded and the buffer has no room.
NO_ROOM_DELAY = 0.02


class DelayQueue:
    """Holds retries until they are due. Each slot of the scratch file holds retries of one second."""

    def __init__(self, tracker: OffsetTracker, spill: Spill) -> None:
        self._tracker = tracker
        self._spill = spill
        self._added: list[Record] = []
        self._heap: list[tuple[int, int, Record]] = []  # due time, offset, record
        self._load_times: list[tuple[float, int]] = []  # a heap: when to load a slot, and the slot
        self._latest_slots: dict[int, int] = {}  # by second

    def __len__(self) -> int:
        return len(self._heap) + self._spill.count

    def add(self, record: Record) -> None:
        """Add a retry. Call `flush` after adding a batch of them."""
        self._added.append(record)

    def flush(self, now: float, *, spill_all: bool = False) -> None:
        """Put each added retry into memory, or into the scratch file if it is not due soon or `spill_all`."""
        distant, added, self._added = defaultdict(list), self._added, []
        horizon = -1 if spill_all else (now + _SPILL_BEYOND) * 1000
        for record in added:
            if record.due > horizon:
                distant[record.due // 1000].append(record)
            else:
                heapq.heappush(self._heap, (record.due, record.offset, record))
        if distant and not self._save(distant):
            for record in (record for records in distant.values() for record in records):
                heapq.heappush(self._heap, (record.due, record.offset, record))

    def take_due(
        self, now: float, make_room: Callable[[int, float], bool], is_forced: Callable[[int], object]
    ) -> list[Record]:
        """Remove and return the retries that are due.

        A slot is loaded only if `make_room` returns True for its size and the fraction of the share that may
        be in use. A loaded retry whose offset `is_forced` is returned at once, whatever its due time.
        """
        due: list[Record] = []
        while self._load_times and self._load_times[0][0] <= now:
            load_at, slot = self._load_times[0]
            fraction = _LOAD_BELOW if now < load_at + _MAX_LOAD_WAIT else 1.0
            if not make_room(self._spill.bytes_in(slot), fraction):
                break
            for record in self._load(heapq.heappop(self._load_times)[1]):
                (due if is_forced(record.offset) else self._added).append(record)
            self.flush(now)
        heap = self._heap
        while heap and heap[0][0] / 1000 <= now:
            due.append(heapq.heappop(heap)[2])
        return due

    def next_time(self, now: float) -> float:
        """When `take_due` next has something to do."""
        next_load = max(self._load_times[0][0], now + NO_ROOM_DELAY) if self._load_times else math.inf
        return min(next_load, self._heap[0][0] / 1000) if self._heap else next_load

    def make_due(self, is_chosen: Callable[[int], object]) -> list[Record]:
        """End the wait of the chosen offsets. Returns those in memory; `take_due` loads the others next.

        The records keep their own due times, because the checkpoint depends on them.
        """
        chosen = [record for _, offset, record in sorted(self._heap) if is_chosen(offset)]
        self._heap = [entry for entry in self._heap if not is_chosen(entry[1])]
        self._load_times = [
            (0 if self._holds_any(slot, is_chosen) else time, slot) for time, slot in self._load_times
        ]
        heapq.heapify(self._heap)
        heapq.heapify(self._load_times)
        return chosen

    def _holds_any(self, slot: int, is_chosen: Callable[[int], object]) -> bool:
        spilled = self._tracker.spilled_in(slot)
        return spilled is not None and any(map(is_chosen, spilled.offsets))

    def _save(self, by_second: dict[int, list[Record]]) -> bool:
        slots = {second: self._slot_for(second, records[0]) for second, records in by_second.items()}
        additions = {slots[second]: by_second[second] for second in by_second}
        if not self._spill.save(additions):
            return False
        for second, slot in slots.items():
            if self._tracker.spilled_in(slot) is None:
                self._latest_slots[second] = slot
                heapq.heappush(self._load_times, (second - _LOAD_AHEAD - slot * _GOLDEN_RATIO % 1 / 2, slot))
            self._tracker.add_spilled(slot, second, by_second[second])
        return True

    def _slot_for(self, second: int, first: Record) -> int:
        slot = self._latest_slots.get(second, 0)
        spilled = self._tracker.spilled_in(slot)
        # A slot's offsets must ascend, and a record that is spilled a second time may lie below them.
        fits = spilled and spilled.bytes < _MAX_SLOT_BYTES and spilled.offsets[-1] < first.offset
        return slot if fits else self._spill.new_slot()

    def _load(self, slot: int) -> list[Record]:
        loaded = self._spill.load(slot)
        if loaded is None:
            return []  # They stay open in the checkpoint, so they are read from Kafka again.
        second = self._tracker.remove_spilled(slot).second
        if self._latest_slots.get(second) == slot:
            del self._latest_slots[second]
        return loaded
