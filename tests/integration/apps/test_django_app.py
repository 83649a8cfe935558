"""Runs examples/django-app under `redrive run`, with real Kafka, PostgreSQL and Sentry's SDK."""

import json
import shutil
from pathlib import Path

import pytest

from tests.integration.apps.example import Example
from tests.integration.apps.outages import restart_under_load


@pytest.fixture
def example(kafka, postgres, tmp_path):
    variables = postgres.variables | {"DJANGO_SETTINGS_MODULE": "sentry_settings", "SENTRY_DSN": ""}
    with Example("django-app", tmp_path, kafka, **variables) as example:
        shutil.copy(Path(__file__).with_name("sentry_settings.py"), example.directory)
        (example.directory / "sentry.jsonl").touch()
        example.run("manage.py", "migrate")
        yield example


def stop(service, example):
    """Stops the service, and returns the events that it has sent to Sentry."""
    service.terminate()
    assert service.wait(60) == 0
    return [json.loads(line) for line in (example.directory / "sentry.jsonl").read_text().splitlines()]


def test_every_payment_is_stored_once_although_postgres_restarts(example, kafka, postgres):
    example.run("manage.py", "makemigrations", "--check")
    service = example.start("-m", "redrive", "run")
    restart_under_load(kafka, postgres, "payments_payment")
    assert stop(service, example) == []


def test_sentry_gets_the_real_exception_once_for_each_dead_letter(example, kafka, postgres):
    refund = {"id": "p1", "account": "private-account", "cents": -5}
    # A tombstone makes the handler raise AttributeError, which is poison and so is retried.
    kafka.send(refund, None, partition=0)
    service = example.start("-m", "redrive", "run", REDRIVE_MAX_RETRIES="2")
    assert [letter["attempts"] for letter in kafka.read(kafka.dlq, 2)] in (["1", "3"], ["3", "1"])

    events = stop(service, example)
    errors = [event["exception"]["values"][-1] for event in events]
    assert sorted(error["type"] for error in errors) == ["AttributeError", "BusinessError"]
    for error in errors:
        frames = error["stacktrace"]["frames"]
        assert (frames[-1]["module"], frames[-1]["function"]) == ("payments.handlers", "handle")
        assert not any(frame.get("vars") for frame in frames)
    assert "private-account" not in json.dumps(events)
