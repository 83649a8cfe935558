"""Schedules actions to run later."""

import heapq
import math
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

T = TypeVar("T")


class Timers:
    """A queue of timed actions. Each has an owner, usually a partition, by which it can be cancelled."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, object, Callable[[Any], None], Any]] = []
        self._sequence = count()

    @property
    def next_at(self) -> float:
        """The time of the earliest timer, or infinity if there is none."""
        return self._heap[0][0] if self._heap else math.inf

    def at(self, time: float, owner: object, action: Callable[[T], None], subject: T) -> None:
        """Schedule the call `action(subject)` for `time`."""
        heapq.heappush(self._heap, (time, next(self._sequence), owner, action, subject))

    def run(self, now: float) -> None:
        """Run the actions that are due at `now`, earliest first.

        A timer that one of these actions sets waits for the next run. The clock may have gone back since
        `now` was read, so that timer could look due when it is not.
        """
        due = []
        while self._heap and self._heap[0][0] <= now:
            due.append(heapq.heappop(self._heap))
        for _, _, _, action, subject in due:
            action(subject)

    def cancel(self, owners: set[Any]) -> None:
        """Remove all timers of the given owners."""
        self._heap = [timer for timer in self._heap if timer[2] not in owners]
        heapq.heapify(self._heap)
