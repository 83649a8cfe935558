"""Tracks how far each of several handlers has come in a source partition. A mistake here loses records."""

from collections.abc import Iterable, Mapping

from redrive.core.util.ranges import Ranges, includes


class HandlerOffsets:
    """Remembers what each handler has finished, so that the next owner runs only the others.

    Records must be given to `expect` in offset order.
    """

    def __init__(self, inherited: Mapping[str, Ranges]) -> None:
        self._inherited = inherited
        self._unfinished: dict[str, dict[int, None]] = {}  # by handler: its offsets, in order
        self._ends: dict[str, int] = {}  # by handler: one more than the highest offset that it has finished

    def was_finished(self, handler: str, offset: int) -> bool:
        """Whether an earlier owner finished this record for this handler."""
        return includes(self._inherited.get(handler, ()), offset)

    def expect(self, handler: str, offset: int) -> None:
        """The record at `offset` has become a job for this handler."""
        self._unfinished.setdefault(handler, {})[offset] = None

    def finish(self, handler: str, offset: int) -> None:
        """That job has ended for good: it has succeeded, or was forwarded or dropped."""
        del self._unfinished[handler][offset]
        self._ends[handler] = max(self._ends.get(handler, 0), offset + 1)

    def ranges_from(self, start: int, assuming: Mapping[str, int] | None = None) -> dict[str, Ranges]:
        """For each handler, the ranges of offsets from `start` on in which it has nothing left to do.

        `assuming` may give a handler one more offset to count as finished.
        """
        found, assuming = {}, assuming or {}
        for handler in sorted(self._inherited.keys() | self._ends.keys() | assuming.keys()):
            own = self._own_ranges(handler, start, assuming.get(handler, -1))
            ranges = [*self._inherited.get(handler, ()), *own]
            if merged := _merged((max(low, start), high) for low, high in ranges if high > start):
                found[handler] = merged
        return dict(found)

    def _own_ranges(self, handler: str, start: int, assumed: int) -> Iterable[tuple[int, int]]:
        end = max(self._ends.get(handler, 0), assumed + 1)
        for offset in self._unfinished.get(handler, ()):
            if offset >= end:
                break
            if offset != assumed:
                yield start, offset
                start = offset + 1
        yield start, end


def _merged(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        elif low < high:
            merged.append((low, high))
    return merged
