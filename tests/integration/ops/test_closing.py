"""`DeadLetters.close` releases its Kafka clients, and the console closes the ones that it opens."""

import gc
import urllib.request
import uuid

import pytest

from redrive import BusinessError, DeadLetters, RedriveError, Service
from redrive.adapters.kafka.clients import Clients
from redrive.config.values import Address
from redrive.console.server import serving
from tests.support.handlers import always
from tests.support.letters import letter, prepare
from tests.support.waiting import wait_until


@pytest.fixture
def client_id():
    return uuid.uuid4().hex


@pytest.fixture
def config(kafka, client_id):
    """A service with three dead letters."""
    prepare(kafka)
    kafka.send_all([letter(kafka, number) for number in range(3)], kafka.dlq)
    return kafka.config(kafka={"client.id": client_id})


@pytest.fixture
def open_clients(monkeypatch, client_id):
    """Counts the open clients made from `config`. It holds them all, so no garbage collection can help."""
    held, make = [], Clients._create

    def make_and_hold(clients, kind, settings):
        client = make(clients, kind, settings)
        # A client without an address only validates the settings, and is dropped at once.
        if settings.get("client.id") == client_id and settings["bootstrap.servers"]:
            held.append(client)
        return client

    monkeypatch.setattr(Clients, "_create", make_and_hold)
    return lambda: sum(map(is_open, held))


def is_open(client):
    try:
        client.set_sasl_credentials("user", "password")
    except RuntimeError:
        return False
    return True


def test_close_releases_the_clients_of_every_method(config, open_clients, kafka, tmp_path):
    with DeadLetters(config) as letters:
        assert letters.show(f"{kafka.dlq}:0:0").message.value == {"id": 0}
        assert letters.export(tmp_path / "letters.jsonl") == 3
        assert letters.discard(limit=1).done == 1
        assert letters.replay().done == 2
        assert letters.purge().done == 3
        assert letters.import_(tmp_path / "letters.jsonl").done == 3
        assert open_clients() > 0
    assert open_clients() == 0


def test_close_releases_the_clients_of_a_replay_that_waited(config, open_clients, kafka):
    with Service(kafka.config(always(BusinessError()))), DeadLetters(config) as letters:
        assert letters.replay(wait=True).came_back == 3
        assert open_clients() > 1
    assert open_clients() == 0


def test_close_may_be_repeated_and_the_next_call_connects_again(config, open_clients):
    letters = DeadLetters(config)
    for _ in range(2):
        assert (letters.stats().pending, open_clients()) == (3, 1)
        letters.close()
        letters.close()
        assert open_clients() == 0


def test_closing_an_unused_object_does_not_connect(config, monkeypatch):
    monkeypatch.setattr(Clients, "__init__", lambda *_: pytest.fail("It tried to reach Kafka."))
    letters = DeadLetters(config)
    with letters as entered:
        assert entered is letters


def test_an_error_in_the_block_is_raised_and_the_clients_are_released(config, open_clients):
    with pytest.raises(RedriveError, match="The filter failed"), DeadLetters(config) as letters:
        letters.stats(filter=lambda letter: 1 / 0)
    assert open_clients() == 0


def test_a_replay_that_kafka_refuses_releases_its_producers(config, open_clients, kafka):
    kafka.alter(kafka.fast, max_message_bytes=100)
    with pytest.raises(RedriveError, match="Cannot write"), DeadLetters(config) as letters:
        letters.replay()
    assert open_clients() == 0


def test_an_unfinished_list_is_released_and_does_not_look_complete(config, open_clients):
    with DeadLetters(config) as letters:
        unstarted, started, finished = letters.list(), letters.list(), letters.list()
        first = next(started)
        assert (len(list(finished)), open_clients()) == (3, 2)
    for unfinished in (unstarted, started):
        with pytest.raises(RedriveError, match="closed before this list was read"):
            next(unfinished)
    assert (first.message.value, list(finished), open_clients()) == ({"id": 0}, [], 0)


def test_a_list_outlives_an_object_that_was_never_closed(config):
    found = DeadLetters(config).list()
    gc.collect()
    assert len(list(found)) == 3


def test_the_console_releases_its_clients_when_it_stops(config, open_clients, kafka):
    def page(path):
        with urllib.request.urlopen(url + path) as response:
            return response.read().decode()

    with serving(config, Address("127.0.0.1", 0)) as url:
        wait_until(lambda: "order 0 failed" in page(f"/letters/{kafka.dlq}:0:0"))
        wait_until(lambda: "1 found" in page("/letters?error=order+1"))
    wait_until(lambda: open_clients() == 0)
