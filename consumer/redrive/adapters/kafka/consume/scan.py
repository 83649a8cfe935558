"""Reads ranges of offsets, joining no group and committing nothing."""

import time
from collections.abc import Generator, Mapping
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, TopicPartition

from redrive.adapters.kafka.admin.cluster import Place, Span
from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.consume.records import to_record
from redrive.adapters.kafka.errors import TIMEOUT, explain, explained
from redrive.core.model.errors import RedriveError
from redrive.core.model.record import Record

_NEAR = 300  # reading this many records costs about as much as a seek


def scan(clients: Clients, group: str, spans: Mapping[Place, Span]) -> Generator[Record, None, None]:
    """The committed records in `spans`, each partition's in order. `group` is only named, for its ACL."""
    ends = {place: span.end for place, span in spans.items() if span.first < span.end}
    if not ends:
        return
    consumer = clients.consumer(group, isolation_level="read_committed", fetch_wait_max_ms=10)
    with closing(consumer), explained(f"read {', '.join({topic for topic, _ in ends})}"):
        consumer.assign([TopicPartition(*place, spans[place].first) for place in ends])
        yield from _read(consumer, ends)


def pick(
    clients: Clients, group: str, places: list[tuple[str, int, int]]
) -> dict[tuple[str, int, int], Record]:
    """Single records, by topic, partition and offset. Those that have been deleted are left out."""
    wanted, runs = set(places), _runs(places)
    if not runs:
        return {}
    found = {}
    small = {"max_partition_fetch_bytes": 65_536, "queued_min_messages": _NEAR, "fetch_wait_max_ms": 1}
    with closing(clients.consumer(group, None, **small)) as consumer, explained("read dead letters"):
        consumer.assign([TopicPartition(*place, spans[0].first) for place, spans in runs.items()])
        while runs:
            for record in _read(consumer, {place: spans.pop(0).end for place, spans in runs.items()}):
                if (place := (record.topic, record.partition, record.offset)) in wanted:
                    found[place] = record
            runs = {place: spans for place, spans in runs.items() if spans}
            for partition, spans in runs.items():
                # A resume or a new assignment alone takes up to a second to fetch again.
                consumer.resume([TopicPartition(*partition)])
                consumer.seek(TopicPartition(*partition, spans[0].first))
    return found


def _runs(places: list[tuple[str, int, int]]) -> dict[Place, list[Span]]:
    runs: dict[Place, list[Span]] = {}
    for topic, partition, offset in sorted(places):
        spans = runs.setdefault((topic, partition), [])
        first = spans.pop().first if spans and offset - spans[-1].end < _NEAR else offset
        spans.append(Span(first, offset + 1))
    return runs


def _read(consumer: Consumer, ends: dict[Place, int]) -> Generator[Record, None, None]:
    heard = time.monotonic()
    while ends:
        messages = consumer.consume(500, 0) or consumer.consume(1, 0.2)
        for message in messages:
            place, offset, error = (
                (message.topic() or "", message.partition() or 0),
                message.offset() or 0,
                message.error(),
            )
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise explain(error, f"read {place[0]}")
            if place not in ends:
                continue
            if not error and offset < ends[place]:
                yield to_record(message, *place)
            # A range that ends in a transaction marker has no last record, only the partition's end.
            if error or offset + 1 >= ends[place]:
                del ends[place]
                consumer.pause([TopicPartition(*place)])
        if messages:
            heard = time.monotonic()
        elif time.monotonic() - heard > 3 * TIMEOUT:
            raise RedriveError(
                f"Kafka has stopped answering while {next(iter(ends))[0]} was read. Try again."
            )
