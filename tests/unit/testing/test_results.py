import asyncio
import traceback
from dataclasses import dataclass
from datetime import timedelta

import pytest

from redrive import BusinessError, ConfigError, Message
from redrive.testing import Harness
from tests.support.handlers import Recorder, always, first_attempts_fail

LEVELS = [
    {"delay": "1s", "max_attempts": 1, "enable_jitter": False},
    {"delay": "1m", "max_attempts": 1, "enable_jitter": False},
]
LADDER = {"retry_levels": LEVELS}


def frames(error):
    return [frame.name for frame in traceback.extract_tb(error.__traceback__)]


def test_the_config_alone_runs_its_handlers():
    handler = Recorder()
    Harness(config={"handler": handler}).send(1)
    assert handler.values == [1]
    with pytest.raises(ConfigError, match="handler: is required"):
        Harness()


def test_failures_hold_each_attempts_message_and_exception_in_order():
    errors = [ConnectionError("down"), KeyError("id"), BusinessError("no")]

    def book(attempt):
        raise errors[attempt - 1]

    harness = Harness(lambda message: book(message.attempt))
    harness.send({"id": 1})
    harness.drain()
    assert [failure.error for failure in harness.failures] == errors
    assert [failure.message for failure in harness.failures] == harness.calls
    assert [failure.category for failure in harness.failures] == ["transient", "poison", "business"]
    assert [frames(failure.error)[-2:] for failure in harness.failures] == [["<lambda>", "book"]] * 3
    assert repr(harness.failures[2]) == (
        "<FailedAttempt of default on <Message events:0:0, attempt 3>: business, BusinessError: no>"
    )


def test_an_error_object_that_is_raised_again_shows_each_attempts_own_traceback():
    shared = ConnectionError()

    def first():
        try:
            int("x")
        except ValueError:
            raise shared  # noqa: B904

    def second():
        raise shared

    harness = Harness(lambda message: first() if message.attempt == 1 else second(), {"max_retries": 1})
    harness.send({})
    harness.drain()
    seen = [(frames(each.error)[-2:], type(each.error.__context__).__name__) for each in harness.failures]
    assert seen == [(["<lambda>", "first"], "ValueError"), (["<lambda>", "second"], "NoneType")]


def test_a_timeout_is_a_failure_without_an_exception():
    async def hang(_):
        await asyncio.Event().wait()

    harness = Harness(hang, {"timeout": "10ms"})
    harness.send({})
    assert [(failure.category, failure.error) for failure in harness.failures] == [("transient", None)]


def test_a_batch_adds_a_failure_only_for_the_messages_that_failed():
    error = BusinessError()
    handler = {"call": lambda batch: [error if m.value == 2 else None for m in batch], "batch": {"size": 3}}
    harness = Harness(config={"handler": handler})
    for value in (b"{", 1, 2):
        harness.send(value)
    unreadable, rejected = harness.failures
    assert (unreadable.category, unreadable.message.value) == ("deserialization", None)
    assert (unreadable.message.raw, type(unreadable.error).__name__) == (b"{", "DeserializationError")
    assert (rejected.error, rejected.message) == (error, harness.calls[1])


def test_a_failure_names_its_handler_or_fallback():
    billing = {"call": always(TimeoutError()), "fallback": always(OSError())}
    harness = Harness(config={"handlers": {"audit": Recorder(), "billing": billing}, "max_retries": 0})
    harness.send({})
    found = [(failure.handler, type(failure.error)) for failure in harness.failures]
    assert found == [("billing", TimeoutError), ("billing fallback 1", OSError)]


@pytest.mark.parametrize("ordering", ["key", "strict"])
def test_waiting_follows_a_retry_until_it_is_dead_lettered(ordering):
    harness = Harness(always(TimeoutError()), {**LADDER, "ordering": ordering})
    harness.send({"id": 1}, headers={"a": "b"})
    for attempt, stage, seconds in [(2, "retry-fast", 1), (3, "retry-medium", 60)]:
        [retry] = harness.waiting
        assert (retry.handler, retry.stage, retry.due) == (
            "default",
            stage,
            harness.now + timedelta(0, seconds),
        )
        message = retry.message
        assert (message.value, list(message.headers), message.attempt) == ({"id": 1}, [("a", b"b")], attempt)
        assert (len(message.history), message.is_last_attempt) == (attempt - 1, attempt == 3)
        harness.advance(retry.due - harness.now)
    assert (harness.waiting, len(harness.dead_letters)) == ([], 1)


def test_waiting_is_sorted_by_due_time_and_lists_each_handler():
    harness = Harness(
        config={"handlers": {"a": always(TimeoutError()), "b": first_attempts_fail()}, **LADDER}
    )
    harness.send("old")
    harness.advance("1s")
    harness.send("new")
    found = [(retry.message.value, retry.handler) for retry in harness.waiting]
    assert found == [("new", "a"), ("new", "b"), ("old", "a")]


@dataclass
class Order:
    id: int


def test_a_waiting_message_has_the_handlers_type_without_its_changes():
    def handle(message: Message[Order]):
        message.value.id += 1
        raise TimeoutError

    harness = Harness(handle)
    harness.send({"id": 1})
    assert [retry.message.value for retry in harness.waiting] == [Order(1)]


def test_a_retry_that_is_skipped_as_a_duplicate_stops_waiting():
    handler = Recorder(lambda message: message.value == "first" and TimeoutError())
    harness = Harness(handler, {"idempotency": {}})
    for value in ("first", "second"):
        harness.send(value, headers={"idempotency-key": "same"})
    assert len(harness.waiting) == 1
    harness.drain()
    assert (harness.waiting, handler.values) == ([], ["first", "second"])


def test_a_replay_that_a_rate_limit_holds_back_is_waiting():
    handler = always(BusinessError())
    harness = Harness(handler, {"rate_limit": "1/s"})
    for value in range(5):
        harness.send(value)
    harness.drain()
    handler.error = lambda message: None
    harness.replay()
    held = [(retry.message.value, retry.message.replays, retry.due) for retry in harness.waiting]
    assert held
    assert held == [(value, 1, harness.now) for value in range(len(harness.calls) - 5, 5)]
    harness.drain()
    assert harness.waiting == []
