"""Tests what Kafka deletes while a service needs it: offsets, old records and whole topics."""

import json
import time

import pytest
from confluent_kafka import TopicPartition

from redrive import BusinessError, DeadLetters, Defer, Service
from redrive.adapters.kafka.admin import cluster
from redrive.adapters.kafka.consume import committer
from redrive.adapters.kafka.consume.witnesses import ZERO_ID
from redrive.runtime import cluster_poller
from tests.support.handlers import Recorder, always
from tests.support.kafka import WAITING, redrive
from tests.support.waiting import wait_until

ONE_LEVEL = [{"delay": "50ms"}]


def expire_offsets(kafka):
    groups = [kafka.group, f"{kafka.group}-retry-fast", f"{kafka.group}-{WAITING}"]
    for deleted in kafka.admin.delete_consumer_groups(groups).values():
        deleted.result()


def ends(kafka):
    return kafka.ends(kafka.fast), kafka.ends(kafka.waiting)


@pytest.fixture
def no_topic_ids(monkeypatch):
    topic = cluster.Topic
    monkeypatch.setattr(cluster, "Topic", lambda name, _, *rest: topic(name, ZERO_ID, *rest))


@pytest.mark.parametrize("reset", ["earliest", "latest"])
def test_after_its_offsets_expire_a_service_repeats_no_call_and_skips_none(kafka, reset):
    failures = {"good": 0, "late": 3, "bad": 99, "meanwhile": 0}
    handler = Recorder(lambda message: message.attempt <= failures[message.value] and ConnectionError())
    config = kafka.config(handler, retry_levels=ONE_LEVEL, kafka={"auto.offset.reset": reset})
    kafka.create(partitions=2)
    with Service(config):
        wait_until(lambda: len(kafka.commits(topic=kafka.topic)) == 2)
        kafka.send("good", "late", "bad", partition=0)
        wait_until(lambda: len(handler.calls) == 9)
    assert kafka.commits(f"{kafka.group}-retry-fast", kafka.fast)[0].offset == kafka.ends(kafka.fast)[0]
    expire_offsets(kafka)
    for partition in (0, 1):
        kafka.send("meanwhile", partition=partition)
    with Service(config):
        kafka.wait_until_finished()
    assert (handler.values[9:], kafka.count(kafka.dlq)) == (["meanwhile"] * 2, 1)


def test_an_idle_service_writes_no_more_checkpoint_records_and_shows_none_as_lag(kafka, tmp_path):
    kafka.create()
    kafka.send(1)
    config = kafka.config(
        Recorder(lambda message: message.attempt == 1 and OSError()), retry_levels=ONE_LEVEL
    )
    with Service(config):
        kafka.wait_until_finished()
    (path := tmp_path / "redrive.yaml").write_text(json.dumps(kafka.settings(retry_levels=ONE_LEVEL)))
    lines = map(json.loads, redrive("status", "--json", "-c", path).stdout.splitlines())
    assert [line["lag"] for line in lines if "lag" in line] == [0, 0, 0]
    assert ends(kafka) == ({0: 2}, {0: 1})
    with Service(config):
        wait_until(lambda: kafka.commits(f"{kafka.group}-{WAITING}", kafka.waiting)[0].offset == 1)
    assert ends(kafka) == ({0: 2}, {0: 1})


def test_a_running_service_saves_its_checkpoints_regularly(kafka, monkeypatch):
    monkeypatch.setattr(committer, "_SAVE_EVERY", 0.1)
    kafka.create()
    kafka.send(1)
    with Service(kafka.config(Recorder(), retry_levels=ONE_LEVEL)):
        wait_until(lambda: kafka.ends(kafka.waiting)[0])
    assert kafka.count(kafka.waiting) == 0


def test_records_that_an_outage_holds_outlive_the_sources_retention(kafka, monkeypatch):
    monkeypatch.setattr(cluster_poller, "_POLLS_PER_RETENTIONS", 1)
    kafka.create(retention_ms=-1)
    an_hour_ago = int(time.time() - 3600) * 1000
    kafka.send_all({"value": n, "key": str(n), "timestamp": an_hour_ago} for n in range(200))
    with Service(
        kafka.config(
            failing := always(ConnectionError()), retry_levels=[{"delay": "3s"}], breaker={"adaptive": True}
        )
    ):
        wait_until(lambda: len(failing.calls) >= 20)
        kafka.alter(kafka.topic, retention_ms=4_000_000)
        kafka.wait_for_commit()
    assert kafka.count(kafka.waiting) >= 100
    (deleted,) = kafka.admin.delete_records([TopicPartition(kafka.topic, 0, 200)]).values()
    deleted.result()
    with Service(kafka.config(handler := Recorder(), retry_levels=ONE_LEVEL)):
        kafka.wait_until_finished()
    assert sorted(handler.values) == list(range(200))


def test_buffered_retries_are_written_again_when_their_topic_is_recreated(kafka, caplog):
    kafka.create()
    kafka.send(*range(30), headers={"own": "header"})
    with Service(kafka.config(always(Defer("10m")), retry_levels=ONE_LEVEL)) as service:
        before = kafka.read(kafka.fast, 30)
        wait_until(
            lambda: (
                b'redrive_waiting_records{group="%s",stage="retry-fast",topic="%s"} 30'
                % (kafka.group.encode(), kafka.fast.encode())
                in service.metrics()
            )
        )
        kafka.delete(kafka.fast)
        kafka.create(kafka.fast)
        after = kafka.read(kafka.fast, 30)
    assert [(each.value, dict(each.headers)) for each in after] == [
        (each.value, dict(each.headers)) for each in before
    ]
    assert [line.levelname for line in caplog.records if "written again" in line.message] == ["ERROR"]


@pytest.mark.usefixtures("no_topic_ids")
def test_without_topic_ids_old_marks_hide_no_letter_of_a_recreated_dlq(kafka):
    kafka.create()
    config = kafka.config(always(BusinessError()), retry_levels=ONE_LEVEL)
    with Service(config):
        kafka.send("old")
        kafka.read(kafka.dlq, 1)
    DeadLetters(config).discard()
    assert not list(DeadLetters(config).list())
    kafka.delete(kafka.dlq)
    kafka.create(kafka.dlq)
    with Service(config):
        kafka.send("new")
        kafka.read(kafka.dlq, 1)
    assert len(list(DeadLetters(config).list())) == 1


@pytest.mark.usefixtures("no_topic_ids")
def test_without_topic_ids_a_checkpoint_skips_no_record_of_a_recreated_source(kafka):
    config = kafka.config(handler := Recorder(), retry_levels=ONE_LEVEL)
    kafka.create()
    for value in ("first", "second"):
        kafka.send(value)
        with Service(config):
            kafka.wait_for_commit()
    kafka.delete(kafka.topic)
    kafka.create()
    kafka.send(1, 2, 3)
    with Service(config):
        wait_until(lambda: 3 in handler.values)
    assert handler.values[:2] == ["first", "second"]
    assert sorted(handler.values[2:]) == [1, 2, 3]
