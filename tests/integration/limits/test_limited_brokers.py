"""Brokers that allow little commit metadata, or lack the `consumer` group protocol."""

import pytest

from redrive import Service
from tests.support.broker import Broker
from tests.support.handlers import Recorder
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def kafka_address(tmp_path_factory):
    settings = {"offset.metadata.max.bytes": 0, "group.coordinator.rebalance.protocols": "classic"}
    with Broker(tmp_path_factory.mktemp("limited"), settings) as broker:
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
    assert kafka.lag() == 0


def test_the_service_exits_and_names_a_group_protocol_that_the_broker_lacks(kafka, replicas):
    kafka.create()
    replica = replicas.start(kafka.settings(kafka={"group.protocol": "consumer"}))
    assert replica.wait(60) != 0
    assert replica.logged("group.protocol")
