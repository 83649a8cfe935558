"""Reads an even sample of the records in some offset ranges."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef
from redrive.adapters.kafka.consume.scan import fetch_records, scan
from redrive.core.model.record import Record
from redrive.ops.base.context import OpsContext

# Each run of neighbouring records costs one request to Kafka.
_RUNS = 400

Ranges = Mapping[PartitionRef, OffsetRange]


def size_of(offset_ranges: Ranges) -> int:
    """Return the number of offsets in the ranges."""
    return sum(max(end - first, 0) for first, end in offset_ranges.values())


def sample(context: OpsContext, step: str, offset_ranges: Ranges, size: int) -> Iterator[Record]:
    """Yield about `size` records, in short runs that are spread evenly. If there are no more, yield all."""
    clients, group, total = context.cluster.clients, context.names.group, size_of(offset_ranges)
    if total <= size:
        records = scan(clients, group, offset_ranges)
    else:
        records = fetch_records(clients, group, list(_positions(offset_ranges, total, size)))
    with closing(records):
        yield from context.track_progress(step, records, min(size, total))


def _positions(offset_ranges: Ranges, total: int, size: int) -> Iterator[tuple[str, int, int]]:
    length, distance, ahead = max(size // _RUNS, 1), total / _RUNS, 0.0
    for ref, (first, end) in offset_ranges.items():
        while first + ahead < end:
            start = first + int(ahead)
            yield from ((*ref, offset) for offset in range(start, min(start + length, end)))
            ahead += distance
        ahead -= max(end - first, 0)
