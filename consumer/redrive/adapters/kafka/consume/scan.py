"""Reads ranges of offsets without joining a group or committing."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef
from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.consume.records import to_record
from redrive.adapters.kafka.errors import TIMEOUT, explain, explained
from redrive.core.model.errors import RedriveError
from redrive.core.model.record import Record

_MAX_GAP = 300  # Reading this many records costs about as much as a seek, so smaller gaps are read through.
# The client decompresses a whole fetch at once, so only a small fetch limits the memory that compressible
# records take. A broker sends a larger batch all the same, but alone.
_FETCH_BYTES = 128 << 10
# The client's limit on prefetched bytes counts only values. This limit covers large keys and headers too.
_PREFETCHED_RECORDS = 500
# Each call of the client gives up the interpreter's lock, which a busy service is slow to give back. So one
# call takes several messages, unless the last ones were large. The client can limit them only by count.
_MAX_TAKEN = 32
_FOR_RANGES = {"isolation_level": "read_committed", "fetch_wait_max_ms": 10}
_FOR_SINGLE_RECORDS = {"max_partition_fetch_bytes": 65_536, "fetch_wait_max_ms": 1}

Convert = Callable[[Any, str, int], Record]
"""Converts a message, given its topic and partition."""


@dataclass(slots=True)
class Cursor:
    """The next offset to read in a partition, and the offset at which to stop."""

    next: int
    end: int


class RangeReader:
    """Reads with one consumer, which it creates when there is first something to read.

    The consumer never joins `group`, and uses that name only because the ACLs allow it.
    """

    def __init__(self, group: str, convert: Convert, settings: Mapping[str, Any] = _FOR_RANGES) -> None:
        self._group = group
        self._convert = convert
        self._settings = settings
        self._consumer: Consumer | None = None
        self._assigned: set[PartitionRef] = set()

    def read(self, clients: Clients, cursors: Mapping[PartitionRef, Cursor]) -> Generator[Record, None, None]:
        """Yield the records up to each cursor's end, in offset order within each partition.

        A cursor passes a record only when the caller asks for the next one. It passes aborted transactions,
        and stops before an open one. Raises RedriveError if a read fails or Kafka stops answering.
        """
        left = {ref: cursor for ref, cursor in cursors.items() if cursor.next < cursor.end}
        if not left:
            return
        if (consumer := self._consumer) is None:
            fixed = {**self._settings, "queued_min_messages": _PREFETCHED_RECORDS}
            fixed["fetch_max_bytes"] = clients.consumer_settings.get("fetch.max.bytes", _FETCH_BYTES)
            consumer = self._consumer = clients.consumer(self._group, None, **fixed)
        try:
            with explained(f"read {', '.join({topic for topic, _ in left})}"):
                self._move_to(consumer, left)
                yield from _read(consumer, left, self._convert)
        except BaseException:
            self.close()  # Some partitions are not paused, and would go on fetching.
            raise

    def close(self) -> None:
        """Close the consumer, if there is one."""
        consumer, self._consumer, self._assigned = self._consumer, None, set()
        if consumer is not None:
            consumer.close()

    def _move_to(self, consumer: Consumer, cursors: Mapping[PartitionRef, Cursor]) -> None:
        if new := cursors.keys() - self._assigned:
            consumer.incremental_assign([TopicPartition(*ref, cursors[ref].next) for ref in new])
            self._assigned |= new
        for ref in cursors.keys() - new:
            # After a resume, the client takes up to a second to fetch again. A seek makes it fetch at once.
            consumer.resume([TopicPartition(*ref)])
            consumer.seek(TopicPartition(*ref, cursors[ref].next))


def scan(
    clients: Clients,
    group: str,
    offset_ranges: Mapping[PartitionRef, OffsetRange],
    convert: Convert = to_record,
) -> Generator[Record, None, None]:
    """Yield the records in `offset_ranges`, as `RangeReader.read` does."""
    with closing(RangeReader(group, convert)) as reader:
        yield from reader.read(clients, {ref: Cursor(*each) for ref, each in offset_ranges.items()})


def fetch_records(
    clients: Clients, group: str, refs: list[tuple[str, int, int]]
) -> Generator[Record, None, None]:
    """Yield individual records by topic, partition and offset. Deleted records are omitted."""
    wanted, ranges_left = set(refs), _group_into_ranges(refs)
    with closing(RangeReader(group, to_record, _FOR_SINGLE_RECORDS)) as reader:
        while cursors := {ref: Cursor(*ranges.pop(0)) for ref, ranges in ranges_left.items() if ranges}:
            for record in reader.read(clients, cursors):
                if (record.topic, record.partition, record.offset) in wanted:
                    yield record


def _group_into_ranges(refs: list[tuple[str, int, int]]) -> dict[PartitionRef, list[OffsetRange]]:
    """Group each partition's offsets into ranges. Offsets that are close together share a range."""
    by_partition: dict[PartitionRef, list[OffsetRange]] = {}
    for topic, partition, offset in sorted(refs):
        ranges = by_partition.setdefault((topic, partition), [])
        first = ranges.pop().first if ranges and offset - ranges[-1].end < _MAX_GAP else offset
        ranges.append(OffsetRange(first, offset + 1))
    return by_partition


def _read(consumer: Consumer, left: dict[PartitionRef, Cursor], convert: Convert) -> Iterator[Record]:
    """Yield records until each cursor reaches its end, and pause its partition there."""
    silent_since, limit = None, 1
    while left:
        messages: list[Any] = consumer.consume(limit, 0) or consumer.consume(1, 0.2)
        if not messages:
            silent_since = silent_since or time.monotonic()
            if time.monotonic() - silent_since > 3 * TIMEOUT:
                raise RedriveError(
                    f"Kafka has stopped answering while {next(iter(left))[0]} was read. Try again."
                )
            continue
        silent_since = None
        limit = min(2 * limit, _MAX_TAKEN) if sum(map(len, messages)) < _FETCH_BYTES else 1
        for message in messages:
            error = message.error()
            topic, partition = ref = message.topic() or "", message.partition()
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise explain(error, f"read {topic}")
            if cursor := left.get(ref):
                offset, end = message.offset(), cursor.end
                if not error and cursor.next <= offset < end:
                    yield convert(message, topic, partition)
                    cursor.next = offset = offset + 1
                # If a range ends with a transaction marker, no record has its last offset. The
                # end-of-partition event ends such a range. It also comes at the first open transaction, and
                # has its offset.
                if error or offset >= end:
                    cursor.next = max(cursor.next, min(offset, end))
                    del left[ref]
                    consumer.pause([TopicPartition(topic, partition)])
