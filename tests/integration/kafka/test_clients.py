from concurrent.futures import ThreadPoolExecutor

import pytest

from redrive import RedriveError, Service
from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.clients import Clients
from tests.support.kafka import Kafka
from tests.support.waiting import wait_until


@pytest.fixture
def open_clients(monkeypatch):
    """Counts those not yet closed. It holds them all, so that no garbage collection can help."""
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


def test_an_outage_leaves_no_clients_behind(own_broker, open_clients, monkeypatch):
    kafka = Kafka(own_broker.address)
    kafka.create()
    cluster, refs = Cluster(Clients(kafka.config())), [(kafka.topic, 0)]
    questions = [lambda: cluster.offset_ranges(refs), lambda: cluster.commits(kafka.group, refs)]
    for ask in questions * 2:
        ask()
    assert open_clients() == 2
    own_broker.kill()
    monkeypatch.setattr("redrive.adapters.kafka.admin.cluster.TIMEOUT", 0.2)
    for ask in questions * 2:
        with pytest.raises(RedriveError, match="Cannot read the offsets"):
            ask()
    assert open_clients() == 0


def test_of_the_clients_that_threads_need_at_once_one_is_kept(kafka, open_clients):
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
        wait_until(lambda: calls)
    wait_until(lambda: not open_clients())
