"""What the simulation takes Kafka to do, held against Kafka itself."""

import time

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from tests.support.waiting import wait_until
from tests.system.simulation.cluster import MemoryCluster


class RealCluster:
    """The methods of `MemoryCluster`, on a broker."""

    def __init__(self, kafka):
        self.kafka = kafka
        self.consumers = {}

    def create(self, topic, partitions):
        self.kafka.create(topic, partitions)

    def append(self, place, key, value, headers, now):
        fields = {"key": key, "value": value, "headers": headers, "timestamp": int(now * 1000)}
        self.kafka.send_all([fields | {"partition": place[1]}], place[0])
        return self.kafka.ends(place[0])[place[1]] - 1

    def append_marker(self, place):
        # A transaction without records writes no marker, so the gap holds an aborted record too.
        self.kafka.transact({"value": b"aborted", "partition": place[1]}, topic=place[0], abort=True)

    def read(self, place, start):
        topic, number = place
        records = [each for each in self.kafka.read(topic) if each.partition == number]
        return [each for each in records if each.offset >= start], self.kafka.ends(topic)[number]

    def join(self, group, place, member):
        # One instance id lets a member take over at once. Heartbeats are rare, so that the former owner
        # has not heard of it when it commits.
        settings = {
            "group.instance.id": "owner",
            "heartbeat.interval.ms": 30_000,
            "enable.auto.commit": False,
        }
        consumer = self.consumers[member] = Consumer(self.kafka.client | settings | {"group.id": group})
        consumer.subscribe([place[0]])

        def is_assigned():
            consumer.poll(0.05)
            return consumer.assignment()

        wait_until(is_assigned)

    def commit(self, group, place, member, offset, metadata):
        position = TopicPartition(*place, offset, metadata) if metadata else TopicPartition(*place, offset)
        try:
            self.consumers[member].commit(offsets=[position], asynchronous=False)
        except KafkaException as failure:
            if failure.args[0].code() != KafkaError.FENCED_INSTANCE_ID:
                raise
            return False
        return True

    def committed(self, group, place):
        found = (each for each in self.kafka.commits(group, place[0]) if each.partition == place[1])
        return next(((each.offset, each.metadata) for each in found), (0, None))


@pytest.fixture(params=["memory", "kafka"])
def cluster(request):
    if request.param == "memory":
        yield MemoryCluster()
        return
    real = RealCluster(request.getfixturevalue("kafka"))
    yield real
    for consumer in real.consumers.values():
        consumer.close()


@pytest.fixture
def place(cluster):
    topic = cluster.kafka.topic if isinstance(cluster, RealCluster) else "t"
    cluster.create(topic, 2)
    return topic, 1


@pytest.fixture
def group(place):
    return f"{place[0]}-group"


def test_bytes_nulls_and_headers_read_back_in_order(cluster, place):
    now, headers = int(time.time()), [("a", b"1"), ("a", b"2"), ("b", None), ("c", b"\xc3\x28"), ("d", b"")]
    sent = [(b"k", None, []), (b"k", b"", headers), (None, b"\xff\x00\xfe", []), (b"", b"v", headers)]
    assert [cluster.append(place, *each, now) for each in sent] == [0, 1, 2, 3]
    records, end = cluster.read(place, 0)
    assert ([(each.key, each.value, list(each.headers)) for each in records], end) == (sent, 4)
    assert {each.timestamp for each in records} == {now * 1000}
    assert [each.offset for each in cluster.read(place, 2)[0]] == [2, 3]
    assert cluster.read((place[0], 0), 0) == ([], 0)


def test_markers_leave_gaps_between_records_and_before_the_end(cluster, place):
    offsets = []
    for _ in range(2):
        offsets.append(cluster.append(place, None, b"v", [], time.time()))
        cluster.append_marker(place)
    records, end = cluster.read(place, 0)
    assert [each.offset for each in records] == offsets
    assert offsets[0] + 1 < offsets[1] < end - 1
    assert cluster.read(place, offsets[1] + 1) == ([], end)


def test_commit_metadata_is_stored_and_a_commit_without_it_erases_it(cluster, group, place):
    cluster.join(group, place, owner := object())
    assert cluster.committed(group, place) == (0, None)
    assert cluster.commit(group, place, owner, 3, "checkpoint")
    assert cluster.committed(group, place) == (3, "checkpoint")
    assert cluster.committed(f"{group}-other", place) == (0, None)
    assert cluster.commit(group, place, owner, 3, "")
    assert cluster.committed(group, place) == (3, None)


def test_a_former_owners_commit_is_refused(cluster, group, place):
    cluster.join(group, place, former := object())
    assert cluster.commit(group, place, former, 1, "first")
    cluster.join(group, place, owner := object())
    assert not cluster.commit(group, place, former, 9, "late")
    assert cluster.committed(group, place) == (1, "first")
    assert cluster.commit(group, place, owner, 2, "second")
    assert cluster.committed(group, place) == (2, "second")
