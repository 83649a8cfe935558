"""A level's records, ordered by due time. Those not due soon are stowed, in slots by their second."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable

from redrive.core.buffer.progress import Away, Progress
from redrive.core.buffer.spill import Spill
from redrive.core.model.record import Record

_STOW_BEYOND = 3.0
# Nothing else runs while a slot comes back, so slots are small, and come back at scattered times.
_FULL_SLOT = 256 << 10
_GOLDEN_RATIO = 0.618
_NO_ROOM_PAUSE = 0.02


class DelayQueue:
    def __init__(self, progress: Progress, stow: Spill) -> None:
        self._away = progress.away
        self._stow = stow
        self._arrived: list[Record] = []
        self._heap: list[tuple[int, int, Record]] = []
        self._slots: list[tuple[float, int]] = []
        """A heap of when to fetch each slot back: a little before its second, or at 0 if it is hurried."""
        self._filling: dict[int, int] = {}
        """Each second's latest slot."""

    def __len__(self) -> int:
        return len(self._heap) + self._stow.count

    def add(self, record: Record) -> None:
        """`arrange` must follow."""
        self._arrived.append(record)

    def arrange(self, now: float) -> None:
        far, arrived, self._arrived = defaultdict(list), self._arrived, []
        horizon = (now + _STOW_BEYOND) * 1000
        for record in arrived:
            if record.due > horizon:
                far[record.due // 1000].append(record)
            else:
                heapq.heappush(self._heap, (record.due, record.offset, record))
        if far and not self._put_away(far):
            for record in (record for records in far.values() for record in records):
                heapq.heappush(self._heap, (record.due, record.offset, record))

    def collect(
        self, now: float, has_room: Callable[[], bool], hurried: Callable[[int], object]
    ) -> list[Record]:
        """The records that are due. Stowed ones come back only as there is room for them."""
        due: list[Record] = []
        while self._slots and self._slots[0][0] <= now and has_room():
            for record in self._fetch_back(heapq.heappop(self._slots)[1]):
                (due if hurried(record.offset) else self._arrived).append(record)
            self.arrange(now)
        heap = self._heap
        while heap and heap[0][0] / 1000 <= now:
            due.append(heapq.heappop(heap)[2])
        return due

    def next_time(self, now: float) -> float:
        stowed = max(self._slots[0][0], now + _NO_ROOM_PAUSE) if self._slots else math.inf
        return min(stowed, self._heap[0][0] / 1000) if self._heap else stowed

    def hurry(self, chosen: Callable[[int], object]) -> list[Record]:
        """Give up the wait of these offsets. Their own due times stay, for the checkpoint rests on them."""
        hurried = [record for _, offset, record in sorted(self._heap) if chosen(offset)]
        self._heap = [entry for entry in self._heap if not chosen(entry[1])]
        self._slots = [(0 if any(map(chosen, self._away[s].offsets)) else at, s) for at, s in self._slots]
        heapq.heapify(self._heap)
        heapq.heapify(self._slots)
        return hurried

    def _put_away(self, far: dict[int, list[Record]]) -> bool:
        slots = {second: self._slot_for(second, records[0]) for second, records in far.items()}
        if not self._stow.put({slots[second]: [(each, None) for each in far[second]] for second in far}):
            return False
        for second, slot in slots.items():
            if slot not in self._away:
                self._away[slot], self._filling[second] = Away(second, far[second][0].timestamp), slot
                heapq.heappush(self._slots, (second - 0.5 - slot * _GOLDEN_RATIO % 1, slot))
            self._away[slot].add(far[second])
        return True

    def _slot_for(self, second: int, first: Record) -> int:
        slot = self._filling.get(second, 0)
        away = self._away.get(slot)
        # A record that is stowed again may lie below those of the latest slot, whose offsets must ascend.
        fits = away and away.bytes < _FULL_SLOT and away.offsets[-1] < first.offset
        return slot if fits else self._stow.new_slot()

    def _fetch_back(self, slot: int) -> list[Record]:
        stowed = self._stow.take(slot)
        if stowed is None:
            return []  # they stay away, and so open, for whoever reads the partition next
        second = self._away.pop(slot).second
        if self._filling.get(second) == slot:
            del self._filling[second]
        return [record for record, _ in stowed]
