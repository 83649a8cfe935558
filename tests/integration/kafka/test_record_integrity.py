"""Checks that records are neither lost nor altered in edge cases of formats, levels and replays."""

import json
import os
import time

import pytest
from confluent_kafka import KafkaError

from redrive import DeadLetters, Service
from tests.support.engine_driver import retry_headers
from tests.support.handlers import Recorder, always
from tests.support.waiting import wait_until


def test_bytes_that_are_not_avro_are_the_same_after_a_replay(kafka, tmp_path):
    values, handler, schema = [b"\xff\x00\xfe", b"", b"\x00\x00\x01"], Recorder(), tmp_path / "order.avsc"
    schema.write_text(json.dumps({"type": "record", "name": "O", "fields": [{"name": "id", "type": "long"}]}))
    config = kafka.config(handler, format="avro", schema=str(schema))
    kafka.create()
    kafka.send(*values)
    with Service(config):
        kafka.read(kafka.dlq, 3)
        assert kafka.count(kafka.fast) == 0
        DeadLetters(config).replay(wait=True)
        dead = kafka.read(kafka.dlq, 6)
    assert sorted(each.value for each in kafka.read(kafka.fast)) == sorted(values)
    assert sorted((each["replays"], each.value) for each in dead) == [
        (replays, value) for replays in "01" for value in sorted(values)
    ]
    assert ({each["category"] for each in dead}, handler.calls) == ({"deserialization"}, [])


def test_a_record_within_50_bytes_of_its_topics_limit_reaches_the_dlq(kafka):
    limit, framing, errors = 1_048_588, 72, []
    value = os.urandom(limit - framing - 50)
    kafka.create(max_message_bytes=limit)
    producer = kafka.producer()
    producer.produce(kafka.topic, value + os.urandom(51), on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    assert errors == [KafkaError.MSG_SIZE_TOO_LARGE]
    kafka.send(value)
    with Service(kafka.config(always(KeyError("x" * 200_000)), format="bytes")):
        assert [each.value for each in kafka.read(kafka.dlq, 1)] == [value]


def test_a_record_older_than_its_levels_retention_waits_its_full_delay(kafka):
    times = []

    def handle(message):
        times.append(time.time())
        raise ConnectionError

    kafka.create(retention_ms=-1)
    kafka.create(kafka.fast, retention_ms=86_400_000)
    kafka.send(1, timestamp=int((time.time() - 30 * 86_400) * 1000))
    with Service(kafka.config(handle, retry_levels=[{"delay": "1s", "enable_jitter": False}])):
        wait_until(lambda: len(times) >= 2)
    # Due times are stored in whole milliseconds.
    assert times[1] - times[0] >= 0.999
    assert kafka.read(kafka.fast)[0].timestamp >= int(times[0] * 1000)


@pytest.mark.parametrize("name", ["redrive-attempts", "redrive-due"])
def test_retries_with_damaged_headers_are_dead_lettered_and_do_not_block_commits(kafka, name):
    texts = [b"abc", b"-1", b"1e309", None, *([b"253400000000000"] if name == "redrive-due" else [])]
    valid, handler = dict(retry_headers(time.time(), group=kafka.group)), Recorder()
    missing = {header: text for header, text in valid.items() if header != name}
    blocks = [missing, *(valid | {name: text} for text in texts)]
    kafka.create()
    with Service(kafka.config(handler)):
        kafka.send_all(({"value": 1, "headers": list(block.items())} for block in blocks), kafka.fast)
        kafka.wait_for_commit(kafka.fast, f"{kafka.group}-retry-fast")
    assert [each["reason"] for each in kafka.read(kafka.dlq)] == ["unroutable"] * len(blocks)
    assert handler.calls == []
