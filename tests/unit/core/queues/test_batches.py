from dataclasses import dataclass

import pytest

from redrive import BusinessError, ConfigError, Message
from redrive.testing import Harness


@dataclass
class Event:
    id: int


def run(handler, values, keys=None, **settings):
    batches = []

    def record(messages):
        batches.append([message.value for message in messages])
        return handler(messages)

    harness = Harness(record, {"batch": {"size": 3}, "retry_levels": [{"enable_jitter": False}], **settings})
    for value, key in zip(values, keys or [None] * len(values), strict=True):
        harness.send(value, key=key)
    harness.drain()
    return batches, harness


def failing_once(*values):
    return lambda batch: [ConnectionError() if m.value in values and m.attempt == 1 else None for m in batch]


def test_a_batch_starts_when_it_is_full_or_its_wait_is_over():
    harness = Harness(lambda _: None, {"batch": {"size": 3, "wait": "1s"}})
    for value in range(4):
        harness.send(value)
    harness.advance(0.9)
    assert len(harness.calls) == 3
    harness.advance(0.2)
    assert len(harness.calls) == 4


def test_only_the_failed_messages_climb_the_ladder():
    assert run(failing_once(0, 2), [0, 1, 2])[0] == [[0, 1, 2], [0, 2]]


def test_an_exception_fails_every_message_of_the_batch():
    def reject(_):
        raise BusinessError("no")

    assert [letter.error_message for letter in run(reject, [0, 1])[1].dead_letters] == ["no", "no"]


@pytest.mark.parametrize("result", [[], [None], {0: KeyError()}, KeyError()])
def test_a_result_of_the_wrong_shape_fails_the_batch_as_poison(result):
    assert [letter.category for letter in run(lambda _: result, [0, 1])[1].dead_letters] == ["poison"] * 2


def test_an_unreadable_payload_fails_alone():
    batches, harness = run(failing_once(2), [0, b"{oops", 2])
    assert (batches, [letter.message.raw for letter in harness.dead_letters]) == ([[0, 2], [2]], [b"{oops"])


def test_one_keys_messages_share_a_batch_in_order():
    assert run(failing_once(1), [0, 1, 2, 3], "kkkk", ordering="key")[0] == [[0, 1, 2], [3], [1]]


def test_under_strict_order_a_batch_has_one_message_of_each_key():
    assert run(failing_once(0), [0, 1, 2], "aab", ordering="strict")[0] == [[0, 2], [0], [1]]


def test_a_duplicate_within_a_batch_is_skipped_and_the_order_is_kept():
    values = [{"id": 1}, {"id": 1}, {"id": 2}, {"id": 3}]
    batches, _ = run(lambda _: None, values, "kkkk", idempotency={"key": "value.id"})
    assert [value["id"] for batch in batches for value in batch] == [1, 2, 3]


def test_a_breaker_counts_batches_in_which_every_message_fails():
    breaker = {"main": True, "threshold": 2}
    harness = Harness(
        lambda b: [OSError()] * len(b), {"batch": {"size": 3}, "breaker": breaker, "max_retries": 0}
    )
    for value in range(12):
        harness.send(value)
    assert len(harness.calls) == 6


def test_an_async_batch_handler_gets_its_annotated_type():
    async def handle(messages: list[Message[Event]]):
        return [BusinessError() if message.value.id else None for message in messages]

    harness = Harness(handle, {"batch": {"size": 2}})
    harness.send({"id": 0})
    harness.send({"id": 1})
    assert [letter.message.value for letter in harness.dead_letters] == [{"id": 1}]


def test_the_annotation_and_the_batch_setting_must_agree():
    def single(message: Message): ...
    def several(messages: list[Message]): ...

    with pytest.raises(ConfigError, match="batch is set"):
        Harness(single, {"batch": {}})
    with pytest.raises(ConfigError, match="it takes a list"):
        Harness(several)
