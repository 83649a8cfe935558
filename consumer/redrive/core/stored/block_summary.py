"""Reads the values of a header block that an index of retries keeps, quickly enough for a long scan."""

from functools import lru_cache
from operator import itemgetter

from redrive.core.model.record import Origin, Record
from redrive.core.stored.header_block import MAX_DUE_DELAY_MS, HeaderBlock, Labels
from redrive.core.util.units import LAST_MILLISECOND

# Many retries have the same values in these headers.
_NAMES = "version group handler attempts category error-type origin-topic origin-partition"
_SHARED = [f"redrive-{name}" for name in _NAMES.split()]
_shared = itemgetter(*_SHARED)
_numbers = itemgetter("redrive-origin-offset", "redrive-due", "redrive-last-failed", "redrive-first-failed")
_TIME_DIGITS = 13

Summary = tuple[Labels, Origin | None, int, int, int, int]


def summary_of(record: Record) -> Summary:
    """Return a block's labels, origin, origin offset, and its `due`, `failed_at` and `waiting_since`.

    Only the origin's topic and partition are sure to be set. Every number fits into 64 bits.
    """
    block = HeaderBlock(record)
    raw = block.raw
    try:
        # The usual retry is read here in one go. `HeaderBlock` gives the same values, and takes longer.
        offset, due, last, first = numbers = _numbers(raw)
        if (
            len(due) == len(last) == len(first) == _TIME_DIGITS
            and 0 < len(offset) <= _TIME_DIGITS
            and b"".join(numbers).isdigit()
            and "redrive-reason" not in raw
            and "redrive-deferred-since" not in raw
            and (due := int(due)) <= record.timestamp + MAX_DUE_DELAY_MS
        ):
            labels, source = _labels_and_source(_shared(raw))
            return labels, source, int(offset), due, int(last) or block.failed_at, int(first)
    except (KeyError, TypeError):
        pass  # A header is missing or null, as in a record that was moved to the waiting topic.
    origin = block.origin
    offset = min(origin.offset, 2**63 - 1) if origin else 0
    return (
        block.labels,
        origin,
        offset,
        min(block.due, LAST_MILLISECOND),
        block.failed_at,
        block.waiting_since,
    )


@lru_cache(maxsize=64)
def _labels_and_source(values: tuple[bytes | None, ...]) -> tuple[Labels, Origin | None]:
    headers = [*zip(_SHARED, values, strict=True), ("redrive-origin-offset", b"0")]
    block = HeaderBlock(Record("", 0, 0, 0, None, None, headers))
    return block.labels, block.origin
