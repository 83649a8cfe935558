"""`auto.offset.reset: latest` skips what a topic held when the group started, and nothing later."""

from confluent_kafka.admin import NewPartitions

from redrive import Service
from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.consume.starts import find_starts
from tests.support.handlers import Recorder
from tests.support.waiting import wait_until

LATEST = {"auto.offset.reset": "latest"}


def add_partition_with_records(kafka):
    kafka.admin.create_partitions([NewPartitions(kafka.topic, 2)])[kafka.topic].result()
    wait_until(lambda: len(kafka._ends_if_known(kafka.topic)) == 2)
    kafka.send(*range(10), partition=1)


def test_a_partition_added_while_the_service_runs_is_read_from_its_beginning(kafka):
    handler = Recorder()
    kafka.create()
    kafka.send("old")
    with Service(kafka.config(handler, kafka=LATEST)):
        kafka.wait_for_commit()
        add_partition_with_records(kafka)
        kafka.wait_for_commit()
    assert sorted(handler.values) == list(range(10))


def test_a_partition_added_while_the_service_is_stopped_is_read_from_its_beginning(kafka):
    handler = Recorder()
    kafka.create()
    kafka.send("old")
    with Service(kafka.config(handler, kafka=LATEST)):
        kafka.wait_for_commit()
    add_partition_with_records(kafka)
    with Service(kafka.config(handler, kafka=LATEST)):
        kafka.wait_for_commit()
    assert sorted(handler.values) == list(range(10))


def test_a_topic_added_to_the_service_starts_at_its_end(kafka):
    handler, topics = Recorder(), [kafka.topic, f"{kafka.topic}b"]
    for count, topic in enumerate(topics, 1):
        kafka.create(topic)
        kafka.send("old", topic=topic)
        with Service(kafka.config(handler, topics=topics[:count], kafka=LATEST)):
            kafka.wait_for_commit(topic)
    assert handler.values == []


def test_a_replica_that_starts_after_anothers_first_commit_still_starts_at_the_end(kafka, monkeypatch):
    kafka.create(partitions=2)
    kafka.send("old", partition=1)
    config, ref = kafka.config(Recorder(), kafka=LATEST), (kafka.topic, 1)
    # The service commits nothing for partition 1, as if that belonged to a slower replica.
    monkeypatch.setattr(
        "redrive.adapters.kafka.consume.start_finder.find_starts",
        lambda cluster, group, refs, names, **options: find_starts(
            cluster, group, set(refs) - {ref}, names, **options
        ),
    )
    with Service(config):
        wait_until(lambda: kafka.commits(topic=kafka.topic))
    assert [commit.partition for commit in kafka.commits(topic=kafka.topic)] == [0]
    assert find_starts(Cluster(Clients(config)), kafka.group, [ref], latest=True)[ref].checkpoint.offset == 1
