"""Reads ranges of offsets without joining a group or committing."""

import time
from collections.abc import Generator, Mapping
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, TopicPartition

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef
from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.consume.records import to_record
from redrive.adapters.kafka.errors import TIMEOUT, explain, explained
from redrive.core.model.errors import RedriveError
from redrive.core.model.record import Record

_MAX_GAP = 300  # Reading this many records costs about as much as a seek, so smaller gaps are read through.


def scan(
    clients: Clients, group: str, offset_ranges: Mapping[PartitionRef, OffsetRange]
) -> Generator[Record, None, None]:
    """Yield the records in `offset_ranges`, in offset order within each partition.

    Records of aborted or open transactions are skipped. The consumer never joins `group`, and uses that name
    only because the ACLs allow it. Raises RedriveError if a read fails or Kafka stops answering.
    """
    ends = {
        ref: offset_range.end
        for ref, offset_range in offset_ranges.items()
        if offset_range.first < offset_range.end
    }
    if not ends:
        return
    consumer = clients.consumer(group, isolation_level="read_committed", fetch_wait_max_ms=10)
    with closing(consumer), explained(f"read {', '.join({topic for topic, _ in ends})}"):
        consumer.assign([TopicPartition(*ref, offset_ranges[ref].first) for ref in ends])
        yield from _read(consumer, ends)


def fetch_records(
    clients: Clients, group: str, refs: list[tuple[str, int, int]]
) -> dict[tuple[str, int, int], Record]:
    """Fetch individual records by topic, partition and offset. Deleted records are omitted."""
    wanted, ranges_left = set(refs), _group_into_ranges(refs)
    if not ranges_left:
        return {}
    found = {}
    small_fetches = {
        "max_partition_fetch_bytes": 65_536,
        "queued_min_messages": _MAX_GAP,
        "fetch_wait_max_ms": 1,
    }
    with closing(clients.consumer(group, None, **small_fetches)) as consumer, explained("read dead letters"):
        consumer.assign([TopicPartition(*ref, ranges[0].first) for ref, ranges in ranges_left.items()])
        while ranges_left:
            for record in _read(consumer, {ref: ranges.pop(0).end for ref, ranges in ranges_left.items()}):
                if (ref := (record.topic, record.partition, record.offset)) in wanted:
                    found[ref] = record
            ranges_left = {ref: ranges for ref, ranges in ranges_left.items() if ranges}
            for partition, ranges in ranges_left.items():
                # After a resume or a new assignment, the client takes up to a second to fetch again. A seek
                # makes it fetch at once.
                consumer.resume([TopicPartition(*partition)])
                consumer.seek(TopicPartition(*partition, ranges[0].first))
    return found


def _group_into_ranges(refs: list[tuple[str, int, int]]) -> dict[PartitionRef, list[OffsetRange]]:
    """Group each partition's offsets into ranges. Offsets that are close together share a range."""
    by_partition: dict[PartitionRef, list[OffsetRange]] = {}
    for topic, partition, offset in sorted(refs):
        ranges = by_partition.setdefault((topic, partition), [])
        first = ranges.pop().first if ranges and offset - ranges[-1].end < _MAX_GAP else offset
        ranges.append(OffsetRange(first, offset + 1))
    return by_partition


def _read(consumer: Consumer, ends: dict[PartitionRef, int]) -> Generator[Record, None, None]:
    """Yield records until each partition reaches its offset in `ends`, and pause it there."""
    last_message_at = time.monotonic()
    while ends:
        messages = consumer.consume(500, 0) or consumer.consume(1, 0.2)
        for message in messages:
            ref, offset, error = (
                (message.topic() or "", message.partition() or 0),
                message.offset() or 0,
                message.error(),
            )
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise explain(error, f"read {ref[0]}")
            if ref not in ends:
                continue
            if not error and offset < ends[ref]:
                yield to_record(message, *ref)
            # If a range ends with a transaction marker, no record has its last offset. The end-of-partition
            # event ends such a range.
            if error or offset + 1 >= ends[ref]:
                del ends[ref]
                consumer.pause([TopicPartition(*ref)])
        if messages:
            last_message_at = time.monotonic()
        elif time.monotonic() - last_message_at > 3 * TIMEOUT:
            raise RedriveError(
                f"Kafka has stopped answering while {next(iter(ends))[0]} was read. Try again."
            )
