from datetime import timedelta

import pytest

from redrive import BusinessError, Defer
from redrive.testing import Harness
from tests.support.handlers import Recorder, always


def deferring(duration, times=1):
    handler = Recorder(lambda _: len(handler.calls) <= times and Defer(duration))
    return handler


@pytest.mark.parametrize("ordering", ["key", "strict"])
@pytest.mark.parametrize("duration", ["10m", 600, timedelta(minutes=10)])
def test_a_deferred_message_waits_and_spends_no_attempt(duration, ordering):
    harness = Harness(deferring(duration, times=30), {"ordering": ordering, "max_retries": 0})
    start = harness.now
    harness.send(1)
    harness.drain()
    assert [(each.attempt, each.history) for each in harness.calls] == [(1, ())] * 31
    assert (harness.now - start).total_seconds() == pytest.approx(30 * 600, abs=0.1)
    assert harness.failures == harness.dead_letters == []


@pytest.mark.parametrize(
    ("duration", "settings", "stage", "seconds"),
    [
        (0, {}, "retry-fast", 1),
        (-5, {}, "retry-fast", 1),
        ("29s", {}, "retry-fast", 29),
        ("10m", {}, "retry-slow", 600),
        ("10m", {"max_retries": 4}, "retry-medium", 600),
        ("5h", {"max_delay": "1m"}, "retry-very-slow", 18_000),
        ("5h", {"dlq": {"retention": "2h"}}, "retry-very-slow", 3600),
        (float("inf"), {}, "retry-very-slow", 86_400),
        ("10m", {"retry_levels": []}, "main", 600),
    ],
)
def test_it_waits_on_the_slowest_level_that_fits(duration, settings, stage, seconds):
    harness = Harness(deferring(duration), settings)
    harness.send(1)
    [waiting] = harness.waiting
    assert (waiting.stage, (waiting.due - harness.now).total_seconds()) == (stage, seconds)


@pytest.mark.parametrize("ordering", ["key", "strict"])
def test_an_expired_deferral_is_always_saved_and_a_replay_starts_afresh(ordering):
    settings = {"max_deferral": "25m", "ordering": ordering, "dlq": {"on_exhausted": "drop"}}
    harness = Harness(always(Defer("10m")), settings)
    harness.send(1)
    harness.advance("26m")
    [letter] = harness.dead_letters
    assert (letter.reason, letter.attempts, letter.error_type, len(harness.calls)) == (
        "expired",
        0,
        "Defer",
        4,
    )
    harness.replay()
    assert len(harness.waiting) == 1


def test_failures_keep_their_count_and_history_across_deferrals():
    script = [KeyError("a"), Defer(60), Defer(60), KeyError("b"), None]
    harness = Harness(Recorder(lambda _: script.pop(0)))
    harness.send(1)
    harness.drain()
    assert [each.attempt for each in harness.calls] == [1, 2, 2, 2, 3]
    assert [each.message for each in harness.calls[-1].history] == ["'a'", "'b'"]


def test_a_deferral_is_recognised_before_the_hook_and_opens_no_breaker():
    settings = {"errors": {"classify": lambda *_: "business"}, "breaker": {"main": True, "threshold": 1}}
    harness = Harness(always(Defer("1h")), settings)
    for value in range(5):
        harness.send(value)
    assert len(harness.waiting) == 5


def test_a_batch_can_defer_some_messages_and_they_publish_nothing():
    def handle(messages):
        for message in messages:
            message.publish("out", message.value)
        return [Defer("1m") if each.value % 2 and len(messages) > 2 else None for each in messages]

    harness = Harness(handle, {"batch": {"size": 4}})
    for value in range(4):
        harness.send(value)
    assert [each.json() for each in harness.published] == [0, 2]
    harness.drain()
    assert [each.json() for each in harness.published] == [0, 2, 1, 3]


def test_under_strict_order_a_deferred_message_keeps_its_keys_turn():
    harness = Harness(handler := deferring("10m"), {"ordering": "strict"})
    harness.send(1, key="a")
    harness.send(2, key="a")
    harness.drain()
    assert handler.values == [1, 1, 2]


def test_a_group_defers_only_if_all_of_its_members_do():
    harness = Harness(
        Recorder(lambda each: ExceptionGroup("", [Defer(60), [Defer(90), BusinessError()][each.value]]))
    )
    harness.send(0)
    assert ((harness.waiting[0].due - harness.now).total_seconds(), harness.failures) == (90, [])
    harness.send(1)
    assert len(harness.failures) == 1


@pytest.mark.parametrize("duration", ["10", "soon", None, True, float("nan")])
def test_a_bad_duration_is_refused(duration):
    with pytest.raises((TypeError, ValueError), match=r"unit|duration"):
        Defer(duration)


@pytest.mark.parametrize("ordering", ["key", "partition"])
def test_without_levels_a_batchs_deferred_messages_wait_in_place_and_give_up_their_turn(ordering):
    batches = []

    def handle(messages):
        batches.append([each.value for each in messages])
        if len(batches) == 1:
            raise Defer("5s")

    harness = Harness(handle, {"retry_levels": [], "batch": {"size": 2}, "ordering": ordering})
    for value in range(4):
        harness.send(value, key="a")
    harness.drain()
    assert batches == [[0, 1], [2, 3], [0, 1]]
