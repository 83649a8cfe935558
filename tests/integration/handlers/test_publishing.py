"""`message.publish` on real Kafka and Redis."""

import json
import os

import pytest

from redrive import Config, Service
from tests.support.handlers import Recorder
from tests.support.waiting import wait_until


@pytest.fixture
def out(kafka):
    kafka.create()
    return f"{kafka.topic}out"


def test_only_successful_attempts_publish_and_each_key_keeps_its_order(kafka, out):
    async def handle(message):
        for part in range(2):
            message.publish(out, [message.value, part], key=message.key)
        if message.key == b"flaky" and message.attempt == 1:
            raise ConnectionError

    kafka.create(out, partitions=3)
    kafka.send_all([*({"key": str(n % 5), "value": n} for n in range(200)), {"key": "flaky", "value": 200}])
    with Service(kafka.config(handle)):
        kafka.read(out, 402)
        kafka.wait_for_commit()
    by_key = {}
    for record in kafka.read(out):
        by_key.setdefault(record.key, []).append(json.loads(record.value))
    assert by_key.pop(b"flaky") == [[200, 0], [200, 1]]
    assert by_key == {b"%d" % k: [[n, part] for n in range(k, 200, 5) for part in range(2)] for k in range(5)}


def test_the_next_service_drops_the_outputs_of_a_message_that_ran_twice(kafka, redis, out):
    kafka.create(out)
    kafka.send(1, 1, headers={"idempotency-key": "order-7", "correlation-id": "c"})
    downstream = Recorder()
    settings = kafka.settings(group=f"{kafka.group}b", topics=[out], idempotency={"redis_url": redis.url})
    with Service(kafka.config(lambda message: message.publish(out, "shipped"))):
        kafka.read(out, 2)
    with Service(Config(handler=downstream, format="text", **settings)):
        kafka.wait_for_commit(out, f"{kafka.group}b")
    assert [(message.value, message.correlation_id) for message in downstream.calls] == [("shipped", "c")]


def test_a_record_that_is_too_large_is_poison_and_does_not_fail_the_others(kafka, out):
    kafka.create(out, max_message_bytes=2000)
    kafka.send(10, 5000, 10)
    config = kafka.config(lambda message: message.publish(out, os.urandom(message.value)), max_retries=0)
    with Service(config):
        (letter,) = kafka.read(kafka.dlq, 1)
        kafka.wait_for_commit()
    assert (letter.value, letter["category"], letter["error-type"]) == (b"5000", "poison", "PublishError")
    assert kafka.count(out) == 2


def test_a_topic_that_is_created_late_gets_the_record_without_another_call(kafka, out, caplog):
    handler = Recorder(lambda message: message.publish(out, 1))
    kafka.send(1)
    with Service(kafka.config(handler)):
        wait_until(lambda: "A published record was refused" in caplog.text)
        assert kafka.lag() == 1
        kafka.create(out)
        kafka.wait_for_commit()
    assert (len(handler.calls), kafka.count(out)) == (1, 1)


def test_a_topic_that_stays_missing_fails_the_attempt_as_transient(kafka, out, monkeypatch):
    monkeypatch.setattr("redrive.core.dispatch.publisher.TOPIC_TIMEOUT", 0)
    kafka.send(1)
    with Service(kafka.config(lambda message: message.publish(out, 1), max_retries=0)):
        (letter,) = kafka.read(kafka.dlq, 1)
    assert (letter["category"], out in letter["error-message"]) == ("transient", True)
