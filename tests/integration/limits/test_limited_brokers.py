"""Brokers that allow little commit metadata, lack the `consumer` group protocol, or limit new topics."""

import json
from pathlib import Path

import pytest

from redrive import Service
from tests.support.broker import Broker, compile_plugin
from tests.support.handlers import Recorder
from tests.support.kafka import redrive
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def kafka_address(tmp_path_factory):
    settings = {"offset.metadata.max.bytes": 0, "group.coordinator.rebalance.protocols": "classic"}
    settings["create.topic.policy.class.name"] = "LimitedTopics"
    policy = compile_plugin(Path(__file__).with_name("LimitedTopics.java"), tmp_path_factory.mktemp("policy"))
    with Broker(tmp_path_factory.mktemp("limited"), settings, plugins=[policy]) as broker:
        yield broker.address


def test_the_bare_offset_is_committed_while_the_service_runs(kafka):
    kafka.create()
    kafka.send(*range(10))
    with Service(kafka.config(Recorder())):
        kafka.wait_for_commit()
        assert [commit.offset for commit in kafka.commits(topic=kafka.topic)] == [10]


def test_the_final_commit_falls_back_to_the_bare_offset(kafka, monkeypatch):
    handler = Recorder()
    monkeypatch.setattr("redrive.adapters.kafka.consume.committer.Committer.send", lambda *_: None)
    kafka.create()
    kafka.send(*range(10))
    with Service(kafka.config(handler)):
        wait_until(lambda: len(handler.calls) == 10)
    assert (sorted(handler.values), kafka.lag()) == (list(range(10)), 0)


def test_a_key_keeps_its_order_when_commits_have_no_metadata(kafka):
    handler = Recorder(lambda message: message.value == 0 and message.attempt == 1 and ConnectionError())
    kafka.create()
    kafka.send(0, 1, 2, key="order")
    with Service(kafka.config(handler), stages=["main"]):
        kafka.wait_for_commit()
    with Service(kafka.config(handler)):
        kafka.wait_until_finished()
    assert handler.values == [0, 0, 1, 2]


def test_the_service_exits_and_names_a_group_protocol_that_the_broker_lacks(kafka, replicas):
    kafka.create()
    replica = replicas.start(kafka.settings(kafka={"group.protocol": "consumer"}))
    assert replica.wait(60) != 0
    assert replica.logged("group.protocol")


def test_topic_settings_satisfy_a_policy_that_refuses_redrives_own(kafka, tmp_path):
    def apply(topic_settings):
        settings = kafka.settings(retry_levels=[], topic_settings=topic_settings)
        (tmp_path / "redrive.yaml").write_text(json.dumps(settings))
        return redrive("topics", "apply", cwd=tmp_path)

    kafka.topic = f"limited-{kafka.topic}"
    kafka.create(max_message_bytes=8388608)
    refused = apply({})
    assert refused.returncode == 1
    assert all(words in refused.stderr for words in ("must be at most 8388608", "in topic_settings"))

    left_out = {"compression.type": None, "min.insync.replicas": None}
    created = apply({"max.message.bytes": 8388608, "segment.ms": 3_600_000, **left_out})
    assert created.returncode == 0, created.stderr
    assert "lower the source's limit by 32768" in created.stderr
    topics = [name for name in kafka.topics() if name.startswith(f"{kafka.topic}-dlq")]
    assert [kafka.describe(name)["segment.ms"] for name in topics] == ["3600000"] * 2
