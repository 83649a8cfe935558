"""A level's records, ordered by due time. Those not due soon are stowed, a slot for each second."""

import heapq
import math
from array import array
from collections import defaultdict
from collections.abc import Callable

from redrive.core.progress import Away, Progress
from redrive.core.record import Record
from redrive.core.stow import Stow

_STOW_BEYOND = 3.0
_FETCH_AHEAD = 1.0
_NO_ROOM_PAUSE = 0.02


class Waiting:
    def __init__(self, progress: Progress, stow: Stow) -> None:
        self._away = progress.away
        self._stow = stow
        self._arrived: list[Record] = []
        self._heap: list[tuple[int, int, Record]] = []
        self._seconds: list[tuple[int, int]] = []
        """A heap of when to fetch each stowed second back: at its time, or at 0 if it is hurried."""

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
        while self._seconds and self._seconds[0][0] - _FETCH_AHEAD <= now and has_room():
            for record in self._fetch_back(heapq.heappop(self._seconds)[1]):
                (due if hurried(record.offset) else self._arrived).append(record)
            self.arrange(now)
        heap = self._heap
        while heap and heap[0][0] / 1000 <= now:
            due.append(heapq.heappop(heap)[2])
        return due

    def next_time(self, now: float) -> float:
        stowed = max(self._seconds[0][0] - _FETCH_AHEAD, now + _NO_ROOM_PAUSE) if self._seconds else math.inf
        return min(stowed, self._heap[0][0] / 1000) if self._heap else stowed

    def hurry(self, chosen: Callable[[int], object]) -> list[Record]:
        """Give up the wait of these offsets. Their own due times stay, for the checkpoint rests on them."""
        hurried = [record for _, offset, record in sorted(self._heap) if chosen(offset)]
        self._heap = [entry for entry in self._heap if not chosen(entry[1])]
        self._seconds = [(0 if any(map(chosen, self._away[s].offsets)) else at, s) for at, s in self._seconds]
        heapq.heapify(self._heap)
        heapq.heapify(self._seconds)
        return hurried

    def _put_away(self, far: dict[int, list[Record]]) -> bool:
        slots = {
            second: self._away[second].slot if second in self._away else self._stow.new_slot()
            for second in far
        }
        if not self._stow.put(
            {slots[second]: [(each, None) for each in records] for second, records in far.items()}
        ):
            return False
        for second, records in far.items():
            if second not in self._away:
                self._away[second] = Away(slots[second], records[0].timestamp, array("q"))
                heapq.heappush(self._seconds, (second, second))
            self._away[second].offsets.extend([record.offset for record in records])
        return True

    def _fetch_back(self, second: int) -> list[Record]:
        stowed = self._stow.take(self._away[second].slot)
        if stowed is None:
            return []  # they stay away, and so open, for whoever reads the partition next
        del self._away[second]
        return [record for record, _ in stowed]
