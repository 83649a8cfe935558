import asyncio

import pytest

from redrive import BusinessError, RedriveError
from redrive.testing import Harness, driver


def test_published_records_are_listed_in_order_as_kafka_would_store_them():
    def handle(message):
        message.publish("out", {"id": message.value}, key="k", headers={"type": "created"})
        message.publish("out", None, key="k")

    harness = Harness(handle)
    harness.send(1, headers={"correlation-id": "c"})
    harness.send(2)
    assert [record.json() for record in harness.published] == [{"id": 1}, None, {"id": 2}, None]
    first = harness.published[0]
    assert (first.topic, first.key, first.value) == ("out", b"k", b'{"id":1}')
    assert (first.headers.get("type"), first.headers.get("correlation-id")) == (b"created", b"c")
    assert len({record.headers.get("idempotency-key") for record in harness.published}) == 4


def test_a_value_that_is_not_json_is_still_readable_as_bytes():
    harness = Harness(lambda message: message.publish("out", "text"))
    harness.send({})
    assert harness.published[0].value == b"text"
    with pytest.raises(ValueError, match="Expecting value"):
        harness.published[0].json()


def test_only_the_attempt_that_succeeds_publishes():
    async def handle(message):
        message.publish("out", message.attempt)
        if message.attempt == 1:
            raise ConnectionError
        if message.attempt == 2:
            await asyncio.Event().wait()

    async def test():
        async with Harness(handle, {"timeout": "50ms"}) as harness:
            await harness.send({})
            await harness.drain()
        assert [record.json() for record in harness.published] == [3]

    asyncio.run(test())


def test_send_returns_only_after_a_whole_batch_has_published():
    def handle(messages):
        for message in messages:
            message.publish("out", message.value)
        return [BusinessError() if message.value == 2 else None for message in messages]

    harness = Harness(config={"handler": {"call": handle, "batch": {"size": 4}}, "ordering": "key"})
    for value in range(4):
        harness.send(value, key="k")
    assert [record.json() for record in harness.published] == [0, 1, 3]
    assert [letter.message.value for letter in harness.dead_letters] == [2]


def test_a_record_for_a_source_topic_is_consumed():
    def handle(message):
        if message.value:
            message.publish("b", message.value - 1)

    harness = Harness(handle, {"topics": ["a", "b"]})
    harness.send(2)
    assert [(call.topic, call.value) for call in harness.calls] == [("a", 2), ("b", 1), ("b", 0)]
    assert [record.json() for record in harness.published] == [1, 0]


@pytest.mark.parametrize("settings", [{}, {"rate_limit": "1/s"}])
def test_an_endless_loop_of_published_records_fails_the_test(settings, monkeypatch):
    monkeypatch.setattr(driver, "_MAX_FED_BACK", 20)
    harness = Harness(lambda message: message.publish("events", {}), settings)
    with pytest.raises(RuntimeError, match="endless loop"):
        (harness.send({}), harness.drain())


def test_the_limit_on_loops_counts_each_method_separately(monkeypatch):
    monkeypatch.setattr(driver, "_MAX_FED_BACK", 2)
    harness = Harness(lambda message: message.value and message.publish("events", 0))
    for _ in range(5):
        harness.send(1)
    assert len(harness.calls) == 10


def test_a_waiting_message_cannot_publish():
    harness = Harness(lambda _: 1 / 0)
    harness.send({})
    with pytest.raises(RedriveError, match="cannot publish"):
        harness.waiting[0].message.publish("out", {})
