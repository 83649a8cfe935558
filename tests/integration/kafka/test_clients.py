"""Checks that Redrive closes the Kafka clients that it opens."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from redrive import RedriveError, Service
from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.clients import Clients
from tests.support.kafka import Kafka
from tests.support.waiting import wait_until


@pytest.fixture
def open_clients(monkeypatch):
    """A function that counts the Kafka clients that are still open.

    The fixture keeps a reference to every client, so the garbage collector cannot close one.
    """
    made = []

    def recording(original):
        def make(*arguments, **settings):
            made.append(client := original(*arguments, **settings))
            return client

        return make

    def is_open(client):
        try:
            client.set_sasl_credentials("user", "password")
        except RuntimeError:
            return False
        return True

    monkeypatch.setattr(Clients, "admin", recording(Clients.admin))
    monkeypatch.setattr(Clients, "consumer", recording(Clients.consumer))
    return lambda: sum(map(is_open, made))


def test_an_outage_leaves_no_clients_open(own_broker, open_clients, monkeypatch):
    kafka = Kafka(own_broker.address)
    kafka.create()
    cluster, refs = Cluster(Clients(kafka.config())), [(kafka.topic, 0)]
    requests = [lambda: cluster.offset_ranges(refs), lambda: cluster.commits(kafka.group, refs)]
    for request in requests * 2:
        request()
    assert open_clients() == 2
    own_broker.kill()
    monkeypatch.setattr("redrive.adapters.kafka.admin.cluster.TIMEOUT", 0.2)
    for request in requests * 2:
        with pytest.raises(RedriveError, match="Cannot read the offsets"):
            request()
    assert open_clients() == 0


def test_only_one_client_is_kept_after_concurrent_requests(kafka, open_clients):
    kafka.create()
    cluster = Cluster(Clients(kafka.config()))
    with ThreadPoolExecutor(4) as pool:
        assert all(kafka.topic in found for found in pool.map(cluster.topics, [[kafka.topic]] * 20))
    assert open_clients() == 1


def test_a_service_closes_its_clients_when_it_stops(kafka, open_clients):
    kafka.create()
    kafka.send(1)
    calls = []
    with Service(kafka.config(calls.append)):
        kafka.wait_until_finished()
    assert len(calls) == 1
    wait_until(lambda: not open_clients())
