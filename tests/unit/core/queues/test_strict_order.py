"""Strict order as a user sees it. `tests/unit/core/blocking` tests the stages one at a time."""

from random import Random

import pytest

from redrive import BusinessError, ConfigError, Defer
from redrive.testing import Harness
from tests.support.handlers import Recorder


def fails(value, attempts):
    return Recorder(
        lambda message: message.value == value and message.attempt <= attempts and ConnectionError()
    )


def test_by_default_a_failed_message_blocks_its_key_until_it_is_dead_lettered():
    harness = Harness(fails("a1", 99))
    for value in ("a1", "a2", "b1"):
        harness.send(value, key=value[0])
    harness.drain()
    assert [call.value for call in harness.calls] == ["a1", "b1", *["a1"] * 10, "a2"]
    assert harness.dead_letters[0].attempts == 11


def test_a_message_that_waited_is_a_first_attempt_with_its_own_origin_and_headers():
    harness = Harness(fails("first", 5))
    harness.send("first", key="a")
    harness.send("second", key="a", headers={"trace": "1"})
    harness.drain()
    last = harness.calls[-1]
    assert (last.value, last.attempt, last.history, last.offset) == ("second", 1, (), 1)
    assert (last.topic, dict(last.headers)) == ("events", {"trace": b"1"})


def test_messages_without_a_key_wait_for_nothing():
    harness = Harness(fails(1, 99))
    harness.send(1)
    harness.send(2)
    assert [call.value for call in harness.calls] == [1, 2]


@pytest.mark.parametrize("levels", [{}, {"retry_levels": []}], ids=["with levels", "without levels"])
def test_a_deferred_message_blocks_its_key(levels):
    def handle(message):
        if len(harness.calls) == 1:
            raise Defer("1m")

    harness = Harness(handle, levels)
    harness.send(1, key="a")
    harness.send(2, key="a")
    harness.drain()
    assert [call.value for call in harness.calls] == [1, 1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_when_a_fifth_of_the_calls_fail_each_key_is_applied_once_and_in_order(seed):
    rng, applied = Random(seed), {}

    def handle(message):
        if rng.random() < 0.2:
            raise ConnectionError
        applied.setdefault(message.value % 7, []).append(message.value)

    harness = Harness(handle)
    for number in range(300):
        harness.send(number, key=str(number % 7))
        harness.advance(rng.choice([0, 0, 0.1, 2]))
    harness.drain()
    assert applied == {key: list(range(key, 300, 7)) for key in range(7)}


@pytest.mark.parametrize("attempts", [1, 6], ids=["held on main", "moved"])
def test_handlers_with_a_when_share_their_order_and_one_without_keeps_its_own(attempts):
    done = []

    def handler(name):
        def handle(message):
            if name == "created" and message.attempt <= attempts:
                raise ConnectionError
            done.append((name, message.value["type"]))

        return {"call": handle}

    by_type = {name: handler(name) | {"when": {"value.type": name}} for name in ("created", "paid")}
    harness = Harness(config={"handlers": by_type | {"audit": handler("audit")}})
    for name in by_type:
        harness.send({"type": name}, key="order-1")
    assert done == [("audit", "created"), ("audit", "paid")]
    harness.drain()
    assert done[2:] == [("created", "created"), ("paid", "paid")]


def test_a_dead_letter_holds_only_its_own_key_and_only_with_hold_key():
    for hold_key, expected in [(False, ["a1", "a2", "b1"]), (True, ["a1", "b1"])]:
        harness = Harness(
            Recorder(lambda m: m.value == "a1" and BusinessError()), {"dlq": {"hold_key": hold_key}}
        )
        for value in ("a1", "a2", "b1"):
            harness.send(value, key=value[0])
        harness.drain()
        assert [call.value for call in harness.calls] == expected


@pytest.mark.parametrize("other", [{"ordering": "key"}, {"retry_levels": []}])
def test_hold_key_is_refused_where_it_cannot_work(other):
    with pytest.raises(ConfigError, match=r"dlq\.hold_key"):
        Harness(print, {"dlq": {"hold_key": True}} | other)


def test_a_batch_does_not_wait_when_no_more_can_join():
    batches = []
    harness = Harness(
        lambda messages: batches.append([each.value for each in messages]),
        {"batch": {"size": 100, "wait": "1s"}},
    )
    for number in range(80):
        harness.send(number, key=str(number % 8))
    assert batches == [list(range(start, start + 8)) for start in range(0, 72, 8)]
