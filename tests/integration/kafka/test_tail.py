"""Tests that a tail reads each record once, and starts again when offsets name other records."""

import uuid
from contextlib import closing

import pytest

from redrive.adapters.kafka.admin.cluster import Cluster, OffsetRange
from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.consume.tail import Tail
from tests.support.waiting import wait_until


@pytest.fixture
def cluster(kafka):
    with closing(Cluster(Clients(kafka.config()))) as cluster:
        yield cluster


@pytest.fixture
def tail(kafka):
    with closing(Tail(kafka.group)) as tail:
        yield tail


@pytest.fixture
def read(kafka, cluster, tail):
    """Returns the new values, and the partitions to forget. It takes a range for each partition, or none."""

    def read(*ranges):
        chosen = {(kafka.topic, number): OffsetRange(*each) for number, each in enumerate(ranges)}
        obsolete = tail.follow(cluster, cluster.topics([kafka.topic]), chosen or None)
        return sorted(int(each.value) for each in tail.read(cluster)), [number for _, number in obsolete]

    return read


def test_one_consumer_reads_what_is_new_in_each_partition(kafka, read, monkeypatch):
    kafka.create(partitions=2)
    kafka.send(0, 1, partition=0)
    assert read() == ([0, 1], [])
    monkeypatch.delattr(Clients, "consumer")
    assert read() == ([], [])
    for number in range(2, 8):
        kafka.send(number, partition=number % 2)
        assert read() == ([number], [])


def test_a_range_may_move_forward_and_is_read_again_only_if_its_start_moves_back(kafka, read):
    kafka.create()
    kafka.send(*range(10))
    assert read((2, 4)) == ([2, 3], [])
    assert read((2, 3)) == ([], [])
    assert read((3, 5)) == ([4], [])
    assert read((7, 9)) == ([7, 8], [])
    assert read((6, 9)) == ([6, 7, 8], [0])


def test_a_record_is_read_again_if_the_caller_stopped_at_it(kafka, cluster, tail, read):
    kafka.create()
    kafka.send(0, 1, 2)
    tail.follow(cluster, cluster.topics([kafka.topic]))
    with closing(tail.read(cluster)) as records:
        assert (next(records).offset, next(records).offset) == (0, 1)
    assert read() == ([1, 2], [])


def test_it_passes_ended_transactions_and_waits_at_an_open_one(kafka, tail, read):
    kafka.create()
    kafka.transact({"value": b"0"})
    kafka.transact({"value": b"1"}, abort=True)
    assert (read(), tail.unread) == (([0], []), 0)
    producer = kafka.producer(transactional_id=uuid.uuid4().hex)
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(kafka.topic, b"2")
    producer.flush()
    kafka.send(3)
    for _ in range(2):
        assert (read((0, 6)), tail.unread) == (([], []), 2)
    producer.commit_transaction()
    assert wait_until(lambda: read()[0]) == [2, 3]


def test_a_recreated_topic_is_read_from_its_start(kafka, read):
    kafka.create()
    kafka.send(0, 1)
    read()
    kafka.delete(kafka.topic)
    kafka.create()
    kafka.send(5, 6, 7)
    assert read() == ([5, 6, 7], [0])


def test_a_log_that_ends_below_the_position_is_read_from_its_start(kafka, tail, read):
    kafka.create()
    kafka.send(0, 1)
    read()
    tail.positions[kafka.topic, 0].next = 5  # A single broker cannot be made to truncate a log.
    assert read() == ([0, 1], [0])
