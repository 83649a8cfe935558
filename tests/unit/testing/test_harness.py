from datetime import timedelta

import pytest

from redrive import BusinessError, Config
from redrive.adapters.kafka.clients import Clients
from redrive.testing import Harness
from tests.support.handlers import Recorder, always, first_attempts_fail


def test_a_message_shows_its_origin_on_every_attempt():
    harness = Harness(Recorder(lambda m: m.value and TimeoutError("slow")), {"topics": ["a", "b"]}, "pool")
    headers = [("a", b"1"), ("a", b"2"), ("b", None), ("c", b"\xc3\x28"), ("redrive-version", b"1")]
    sent = harness.now
    harness.send(0, topic="b")
    harness.send({"id": 1}, key="k", headers=headers, topic="b")
    harness.drain()
    assert len(harness.calls) == 12
    for attempt, message in enumerate(harness.calls[1:], 1):
        assert (message.value, message.raw, message.key) == ({"id": 1}, b'{"id":1}', b"k")
        assert (message.topic, message.partition, message.offset, message.timestamp) == ("b", 0, 1, sent)
        assert (message.attempt, message.replays, message.state) == (attempt, 0, "pool")
        assert message.idempotency_key == f"b:0:1:{int(sent.timestamp() * 1000)}"
        assert list(message.headers) == headers
        assert [message.headers.get(name, b"?") for name in "abz"] == [b"2", None, b"?"]
        history = [(failure.category, failure.error_type, failure.message) for failure in message.history]
        assert history == [("transient", "TimeoutError", "slow")] * (attempt - 1)


def test_a_producers_own_id_is_the_idempotency_key():
    harness = Harness(Recorder())
    harness.send({}, headers={"idempotency-key": "0"})
    assert harness.calls[0].idempotency_key == "0"


def test_a_change_to_the_value_does_not_reach_the_next_attempt():
    harness = Harness(Recorder(lambda message: message.value.pop("id") and TimeoutError()))
    harness.send({"id": 1})
    harness.drain()
    assert {failure.error_type for failure in harness.dead_letters[0].message.history} == {"TimeoutError"}


@pytest.mark.parametrize("step", ["500ms", 0.5, timedelta(milliseconds=500)])
def test_advance_runs_a_retry_only_once_it_is_due(step):
    harness = Harness(first_attempts_fail(), {"retry_levels": [{"enable_jitter": False}]})
    start = harness.now
    harness.send({})
    harness.advance(step)
    assert len(harness.calls) == 1
    harness.advance(step)
    assert (len(harness.calls), harness.now - start) == (2, timedelta(seconds=1))


@pytest.mark.parametrize(("config", "order"), [({}, [1, 1, 2]), ({"ordering": "key"}, [1, 2, 1])])
def test_a_failed_message_is_overtaken_by_the_next_of_its_key_only_if_the_config_allows_it(config, order):
    harness = Harness(Recorder(lambda m: (m.value, m.attempt) == (1, 1) and TimeoutError()), config)
    harness.send(1, key="k")
    harness.send(2, key="k")
    harness.drain()
    assert [call.value for call in harness.calls] == order


def test_a_replay_gives_a_fresh_ladder_and_a_fixed_handler_empties_the_dlq():
    handler = always(TimeoutError())
    harness = Harness(handler)
    harness.send({})
    harness.drain()
    assert harness.replay() == 1
    harness.drain()
    assert [(call.replays, call.attempt) for call in harness.calls[11:]] == [(1, n) for n in range(1, 12)]
    handler.error = lambda message: None
    assert (harness.replay(), harness.replay(), harness.dead_letters) == (1, 0, [])
    assert len({call.idempotency_key for call in harness.calls}) == 1


def test_a_dead_letter_is_replayed_however_often_it_was_replayed_before():
    harness = Harness(always(BusinessError()))
    harness.send({})
    assert [harness.replay() for _ in range(5)] == [1] * 5
    assert [call.replays for call in harness.calls] == [0, 1, 2, 3, 4, 5]


def test_a_replay_reaches_only_the_handler_that_failed():
    failing, working = always(BusinessError()), Recorder()
    harness = Harness(None, {"topics": ["a", "b"], "handlers": {"working": working, "failing": failing}})
    harness.send({}, topic="b", headers={"type": "order"})
    harness.replay()
    assert (len(working.calls), len(failing.calls)) == (1, 2)
    assert (failing.calls[1].topic, list(failing.calls[1].headers)) == ("b", [("type", b"order")])
    assert [letter.id for letter in harness.dead_letters] == ["b-dlq:0:1"]


def test_a_replay_creates_no_kafka_client(monkeypatch):
    monkeypatch.setattr(Clients, "__init__", lambda *_: pytest.fail("The harness tried to reach Kafka."))
    harness = Harness(always(BusinessError()))
    harness.send({})
    assert harness.replay() == 1


def test_a_replay_without_levels_is_refused_and_keeps_the_dead_letter():
    harness = Harness(always(TimeoutError()), {"retry_levels": []})
    harness.send({})
    with pytest.raises(ValueError, match="retry_levels is empty"):
        harness.replay()
    assert len(harness.dead_letters) == 1


def test_null_and_empty_stay_distinct_through_the_dlq_and_a_replay():
    records = [(b"k", None), (b"k", b""), (None, b"v"), (b"", b"v"), (b"\x83\xff", b"v")]
    harness = Harness(always(BusinessError()), {"format": "bytes"})
    for key, value in records:
        harness.send(value, key=key)
    harness.replay()
    for messages in (harness.calls[5:], [letter.message for letter in harness.dead_letters]):
        assert sorted(((m.key, m.value) for m in messages), key=records.index) == records


def test_the_config_may_be_a_file_or_a_config(tmp_path):
    path = tmp_path / "redrive.yaml"
    path.write_text("group: g\ntopics: orders\nhandler: absent:handle\nmax_retries: 0\n")
    for config in (path, str(path), Config.load(path)):
        harness = Harness(always(TimeoutError()), config)
        harness.send({})
        assert harness.dead_letters[0].id == "orders-dlq:0:0"


def test_misuse_is_named():
    harness = Harness(Recorder())
    with pytest.raises(ValueError, match="not among the topics"):
        harness.send({}, topic="other")
    with pytest.raises(TypeError, match="cannot be written as JSON"):
        harness.send(object())
    with pytest.raises(ValueError, match="only forward"):
        harness.advance(-1)


def test_ctrl_c_in_a_handler_ends_the_test():
    with pytest.raises(KeyboardInterrupt):
        Harness(always(KeyboardInterrupt())).send({})


@pytest.mark.parametrize("settings", [{}, {"idempotency": {"redis_url": "redis://redis:6379/0"}}])
def test_the_idempotency_key_header_is_found_in_any_case(settings):
    harness = Harness(lambda message: None, settings)
    harness.send({}, headers={"Idempotency-Key": "event-1"})
    assert harness.calls[0].idempotency_key == "event-1"
