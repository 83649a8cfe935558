"""Sets of offsets, as sorted ranges."""

import bisect
from collections.abc import Iterable, Sequence

Ranges = Sequence[tuple[int, int]]
"""Each runs from its first offset up to, and without, its second."""


def to_ranges(offsets: Iterable[int]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for offset in sorted(offsets):
        if ranges and ranges[-1][1] >= offset:
            ranges[-1] = ranges[-1][0], offset + 1
        else:
            ranges.append((offset, offset + 1))
    return ranges


def includes(ranges: Ranges, offset: int) -> bool:
    index = bisect.bisect_right(ranges, offset, key=lambda each: each[0])
    return index > 0 and offset < ranges[index - 1][1]
