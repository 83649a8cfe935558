"""Runs a service on real Kafka with the real Sentry SDK, whose transport keeps what it is given."""

import asyncio
import json
import logging

import pytest
import sentry_sdk
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.integrations.threading import ThreadingIntegration
from sentry_sdk.transport import Transport

from redrive import BusinessError, Message, Service
from tests.support.handlers import always

# Events hold the source lines around each frame, so this text must not appear in the source.
PAYLOAD = "-".join(["card", "4111"])
DSN = "http://key@127.0.0.1:1/1"


class CapturingTransport(Transport):
    """Holds events back until it is flushed, as the real transport may."""

    def __init__(self):
        super().__init__()
        self.queued, self.events = [], []

    def capture_envelope(self, envelope):
        self.queued += filter(None, [envelope.get_event()])

    def flush(self, timeout, callback=None):
        self.events, self.queued = self.events + self.queued, []


@pytest.fixture(autouse=True)
def no_client(monkeypatch):
    monkeypatch.delenv("SENTRY_DSN", raising=False)
    yield
    sentry_sdk.get_client().close()
    sentry_sdk.Scope.get_global_scope().set_client(None)


@pytest.fixture
def run(kafka):
    """Runs a service until `count` messages are dead letters, and returns the events that Sentry got."""

    def run(handler, count=1, options=None, **settings):
        transport = CapturingTransport()
        # Version 2 of the SDK turns ERROR lines into events by default, and version 3 on request.
        integrations = [
            LoggingIntegration(event_level=logging.ERROR),
            DedupeIntegration(),
            ThreadingIntegration(),
        ]
        defaults = {"default_integrations": False, "integrations": integrations}
        sentry_sdk.init(DSN, transport=transport, **defaults, **options or {})
        kafka.create()
        kafka.send(*[PAYLOAD] * count)
        with Service(kafka.config(handler, integrations=["sentry"], **{"max_retries": 2} | settings)):
            kafka.read(kafka.dlq, count)
        return transport.events

    return run


def charge(message):
    card = message.value
    logging.getLogger("shop").warning("Charging %s", card)
    try:
        raise OSError("postgres://shop:" + "hunter" + "2@db is down")
    except OSError as error:
        raise ConnectionError("cannot charge") from error


def exceptions(event):
    return [(each["type"], each["value"]) for each in event["exception"]["values"]]


def test_a_dead_letter_is_one_event_with_its_exceptions_and_without_the_payload(run, kafka):
    hints = []
    [event] = run(charge, options={"before_send": lambda event, hint: hints.append(hint) or event})
    assert exceptions(event) == [
        ("OSError", "postgres://shop:***@db is down"),
        ("ConnectionError", "cannot charge"),
    ]
    frame = event["exception"]["values"][-1]["stacktrace"]["frames"][-1]
    assert (frame["function"], frame["in_app"]) == ("charge", True)
    assert "raise ConnectionError" in frame["context_line"]
    place = {"origin": f"{kafka.topic}:0:0", "attempt": 3, "dead_letter": f"{kafka.dlq}:0:0"}
    assert place.items() <= event["contexts"]["redrive"].items()
    assert event["tags"]["redrive.reason"] == "exhausted"
    assert [text for text in (PAYLOAD, '"vars"', "breadcrumbs") if text in json.dumps(event)] == []
    assert str(hints[0]["exc_info"][1]) == "cannot charge"


def test_the_sdk_alone_would_send_the_payload(run):
    def handle(message):
        try:
            charge(message)
        finally:
            sentry_sdk.capture_exception()

    own, reported = run(handle, max_retries=0)
    assert (PAYLOAD in json.dumps(own), PAYLOAD in json.dumps(reported)) == (True, False)


def test_every_letter_of_a_batch_is_an_event_though_they_share_an_exception(run):
    events = run(always(BusinessError("no")), count=8, batch={"size": 8})
    assert len({event["tags"]["redrive.origin"] for event in events}) == len(events) == 8


def test_without_details_an_event_has_only_the_errors_type(run):
    [event] = run({"call": charge, "errors": {"details": False}}, options={"attach_stacktrace": True})
    assert event["exception"]["values"] == [{"type": "ConnectionError", "value": ""}]
    assert [text for text in ("charge", "frames", PAYLOAD) if text in json.dumps(event)] == []


def test_a_letter_without_an_exception_is_reported_by_its_type_and_text(run):
    async def hang(message):
        await asyncio.Event().wait()

    [event] = run(hang, timeout="50ms", max_retries=0)
    assert exceptions(event) == [("TimeoutError", "The call took longer than its timeout of 50ms.")]


def test_an_unreadable_payload_is_not_quoted_through_the_decoders_own_error(run):
    def handle(message: Message[int]):
        pass

    [event] = run(handle)
    assert [kind for kind, _ in exceptions(event)] == ["DeserializationError"]
    assert PAYLOAD not in json.dumps(event)


def test_a_group_with_a_cycle_and_an_unreadable_member_is_reported(run):
    class UnreadableError(Exception):
        def __str__(self):
            raise SystemExit

    group = ExceptionGroup("both", [KeyError("id"), member := UnreadableError()])
    member.__cause__ = group
    [event] = run(always(group), max_retries=0)
    sources = [each["mechanism"].get("source") for each in event["exception"]["values"]]
    assert sources == ["exceptions[1]", "exceptions[0]", None]


def test_the_clients_ignore_errors_applies(run):
    assert run(always(BusinessError()), options={"ignore_errors": [BusinessError]}) == []


def test_redrives_other_error_lines_are_still_events(run):
    events = run(always(BusinessError()), on_dead_letter=lambda *_: 1 / 0)
    assert sorted("exception" in event for event in events) == [False, True]


@pytest.mark.parametrize("dsn", [DSN, ""])
def test_without_a_client_the_variable_gives_one_or_a_warning_names_it(kafka, monkeypatch, caplog, dsn):
    monkeypatch.setenv("SENTRY_DSN", dsn)
    kafka.create()
    with Service(kafka.config(print, integrations="sentry")):
        pass
    assert (sentry_sdk.is_initialized(), "Set SENTRY_DSN" in caplog.text) == (bool(dsn), not dsn)


def test_a_masked_value_reaches_no_event(run):
    def handle(message):
        try:
            raise KeyError(message.value)
        except KeyError as error:
            raise BusinessError(f"refused {message.value}") from error

    events = json.dumps(run(handle, redact=["value"]))
    assert "refused *" in events
    assert PAYLOAD not in events


@pytest.mark.parametrize(("details", "shown"), [(True, "***"), ("full", PAYLOAD)])
def test_the_values_that_an_error_and_its_cause_quote_are_masked(run, details, shown):
    def pay(message):
        raise BusinessError(f"/pay?card={message.value}") from OSError(f"[parameters: {message.value}]")

    [event] = run(pay, errors={"details": details})
    texts = [each["value"] for each in event["exception"]["values"]]
    assert texts == [f"[parameters: {shown}]", f"/pay?card={shown}"]
