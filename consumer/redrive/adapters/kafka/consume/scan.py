"""Reads ranges of offsets, joining no group and committing nothing."""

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

_NEAR = 300  # reading this many records costs about as much as a seek


def scan(
    clients: Clients, group: str, offset_ranges: Mapping[PartitionRef, OffsetRange]
) -> Generator[Record, None, None]:
    """The committed records in `spans`, each partition's in order. `group` is only named, for its ACL."""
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


def pick(
    clients: Clients, group: str, refs: list[tuple[str, int, int]]
) -> dict[tuple[str, int, int], Record]:
    """Single records, by topic, partition and offset. Those that have been deleted are left out."""
    wanted, runs = set(refs), _runs(refs)
    if not runs:
        return {}
    found = {}
    small = {"max_partition_fetch_bytes": 65_536, "queued_min_messages": _NEAR, "fetch_wait_max_ms": 1}
    with closing(clients.consumer(group, None, **small)) as consumer, explained("read dead letters"):
        consumer.assign([TopicPartition(*ref, offset_ranges[0].first) for ref, offset_ranges in runs.items()])
        while runs:
            for record in _read(
                consumer, {ref: offset_ranges.pop(0).end for ref, offset_ranges in runs.items()}
            ):
                if (ref := (record.topic, record.partition, record.offset)) in wanted:
                    found[ref] = record
            runs = {ref: offset_ranges for ref, offset_ranges in runs.items() if offset_ranges}
            for partition, offset_ranges in runs.items():
                # A resume or a new assignment alone takes up to a second to fetch again.
                consumer.resume([TopicPartition(*partition)])
                consumer.seek(TopicPartition(*partition, offset_ranges[0].first))
    return found


def _runs(refs: list[tuple[str, int, int]]) -> dict[PartitionRef, list[OffsetRange]]:
    runs: dict[PartitionRef, list[OffsetRange]] = {}
    for topic, partition, offset in sorted(refs):
        offset_ranges = runs.setdefault((topic, partition), [])
        first = (
            offset_ranges.pop().first if offset_ranges and offset - offset_ranges[-1].end < _NEAR else offset
        )
        offset_ranges.append(OffsetRange(first, offset + 1))
    return runs


def _read(consumer: Consumer, ends: dict[PartitionRef, int]) -> Generator[Record, None, None]:
    heard = time.monotonic()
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
            # A range that ends in a transaction marker has no last record, only the partition's end.
            if error or offset + 1 >= ends[ref]:
                del ends[ref]
                consumer.pause([TopicPartition(*ref)])
        if messages:
            heard = time.monotonic()
        elif time.monotonic() - heard > 3 * TIMEOUT:
            raise RedriveError(
                f"Kafka has stopped answering while {next(iter(ends))[0]} was read. Try again."
            )
