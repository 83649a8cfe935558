"""Things to do later, each on behalf of a partition."""

import heapq
import math
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

T = TypeVar("T")


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, object, Callable[[Any], None], Any]] = []
        self._sequence = count()

    @property
    def next_at(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def at(self, time: float, owner: object, action: Callable[[T], None], subject: T) -> None:
        heapq.heappush(self._heap, (time, next(self._sequence), owner, action, subject))

    def run(self, now: float) -> None:
        """Timers that the actions set wait for the next run: the clock may have gone back since `now`."""
        due = []
        while self._heap and self._heap[0][0] <= now:
            due.append(heapq.heappop(self._heap))
        for _, _, _, action, subject in due:
            action(subject)

    def cancel(self, owners: set[Any]) -> None:
        self._heap = [timer for timer in self._heap if timer[2] not in owners]
        heapq.heapify(self._heap)
