import asyncio
from datetime import date
from decimal import Decimal
from enum import Enum
from ipaddress import ip_address
from uuid import UUID

import pytest
from pydantic import BaseModel, SecretBytes, SecretStr, create_model, field_serializer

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


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        (UUID(int=7), b"00000000-0000-0000-0000-000000000007"),
        (date(2027, 1, 2), b"2027-01-02"),
        (Decimal("1.50"), b"1.50"),
        (Enum("Kind", {"PAID": 'pa"id'}).PAID, b'pa"id'),
        (ip_address("10.0.0.1"), b"10.0.0.1"),
        ('"quoted"', b'"quoted"'),
        (7, b"7"),
    ],
)
def test_a_key_or_header_that_is_like_text_is_sent_as_its_text(given, sent):
    harness = Harness(lambda message: message.publish("out", 1, key=given, headers={"h": given}))
    harness.send({})
    assert [(each.key, each.headers.get("h")) for each in harness.published] == [(sent, sent)]


@pytest.mark.parametrize("kind", [SecretStr, SecretBytes])
def test_a_secret_is_refused_and_never_sent_as_asterisks(kind):
    user = create_model("User", tokens=(list[kind], ...))(tokens=["hunter2"])
    harness = Harness(lambda message: message.publish("out", {"user": user}))
    harness.send({})
    harness.drain()
    assert (harness.published, harness.dead_letters[0].category) == ([], "poison")
    assert "secret field" in harness.dead_letters[0].stacktrace


def test_a_secret_that_its_model_reveals_is_sent():
    class User(BaseModel):
        token: SecretStr

        @field_serializer("token", when_used="json")
        def reveal(self, token):
            return token.get_secret_value()

    harness = Harness(lambda message: message.publish("out", User(token="hunter2")))
    harness.send({})
    assert harness.published[0].json() == {"token": "hunter2"}


@pytest.mark.parametrize("choose", [lambda message: message.idempotency_key, lambda _: "mine"])
def test_outputs_that_are_given_one_idempotency_key_each_get_their_own(choose):
    def handle(message):
        for number in range(3):
            message.publish("out", number, headers={"idempotency-key": choose(message)})

    harness = Harness(handle, {"idempotency": {"key": "value.id"}})
    harness.send({"id": "e1"})
    assert len({each.headers.get("idempotency-key") for each in harness.published}) == 3


@pytest.mark.parametrize(
    "settings",
    [
        {"redact": ["value.user"], "idempotency": {"key": ["topic", "value.user.email"]}},
        {"redact": ["header.Idempotency-Key"]},
    ],
)
def test_a_redacted_id_is_not_published_as_the_correlation_id(settings):
    harness = Harness(lambda message: message.publish("out", 1), settings)
    harness.send({"user": {"email": "ann@example.com"}}, headers={"idempotency-key": "ann@example.com"})
    assert harness.published[0].headers.get("correlation-id").startswith(b"events:0:0:")
