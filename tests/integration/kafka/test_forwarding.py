"""Tests how records and their headers are copied to retry topics and the DLQ."""

import ctypes
import os
import time

import confluent_kafka

from redrive import BusinessError, Service
from tests.support.engine_driver import retry_headers
from tests.support.handlers import Recorder, always, first_attempts_fail
from tests.support.waiting import wait_until


def test_headers_do_not_grow_with_attempts_or_error_texts(kafka):
    value = os.urandom(900_000)
    kafka.create()
    kafka.send(value)
    with Service(kafka.config(always(ConnectionError("x" * 200_000)), format="bytes")):
        (dead,) = kafka.read(kafka.dlq, 1)
    assert (dead.value, dead["attempts"]) == (value, "11")
    assert len(dead["error-message"].encode()) <= 1024
    assert len(dict(dead.headers)) == len(dead.headers)


def test_the_largest_records_that_the_source_accepts_can_be_forwarded(kafka):
    compressible, dense = b"x" * 1_500_000, os.urandom(1_048_588 - 150)
    kafka.create()
    kafka.send_all([{"value": compressible}], compression_type="lz4")
    kafka.send(dense)
    with Service(kafka.config(always(KeyError()), format="bytes")):
        assert {each.value for each in kafka.read(kafka.dlq, 2)} == {compressible, dense}


def test_a_forward_too_large_for_its_topic_blocks_the_commit_but_not_other_records(kafka, caplog):
    kafka.create()
    kafka.create(kafka.dlq, max_message_bytes=5000)
    kafka.send(os.urandom(20_000), *[b"small"] * 5, key="same")
    kafka.send(*[b"small"] * 5)
    with Service(kafka.config(always(BusinessError()), format="bytes", ordering="key")):
        kafka.read(kafka.dlq, 10)
        wait_until(kafka.commits)
        assert kafka.lag() == 11
        refusal = next(line for line in caplog.records if "forward was refused" in line.message)
        assert "too large" in refusal.fields["cause"]
        kafka.alter(kafka.dlq, max_message_bytes=50_000)
        kafka.wait_for_commit()
    assert kafka.count(kafka.dlq) == 11


def test_nulls_empty_values_and_unusual_headers_are_forwarded_unchanged(kafka):
    pairs = {(b"k", None), (b"k", b""), (None, b"v"), (b"\x83\xff", b"v"), (b"", b"v")}
    headers = [("a", b"1"), ("a", b"2"), ("b", None), ("c", b"\xc3\x28"), ("d", b"")]
    handler = always(KeyError())
    kafka.create()
    kafka.send_all({"key": key, "value": value, "headers": headers} for key, value in pairs)
    with Service(kafka.config(handler, format="bytes")):
        dead = kafka.read(kafka.dlq, len(pairs))
    assert (
        {(each.key, each.value) for each in dead} == {(call.key, call.raw) for call in handler.calls} == pairs
    )
    assert all(each.own_headers == headers for each in dead)
    assert [list(call.headers) for call in handler.calls] == [headers] * 4 * len(pairs)


def test_a_header_name_that_is_not_utf8_is_dead_lettered_with_its_origin(kafka):
    handler = Recorder()
    kafka.create()
    # 200 records are enough for the interpreter to specialise the code that reads headers.
    kafka.send(*[2] * 200)
    produce_with_raw_header_name(kafka, b"\xff\xfe", b"1")
    kafka.send(2)
    with Service(kafka.config(handler)):
        kafka.wait_for_commit()
    (dead,) = kafka.read(kafka.dlq)
    assert (dead.value, dead["origin-offset"], dead["category"], handler.values) == (
        b"1",
        "200",
        "deserialization",
        [2] * 201,
    )


def test_redrive_headers_on_a_source_record_are_ignored_and_preserved(kafka):
    copied = retry_headers(time.time() + 9999, group="other", attempts=10)
    handler = always(ConnectionError())
    kafka.create()
    kafka.send(1, headers=copied)
    with Service(kafka.config(handler)):
        (dead,) = kafka.read(kafka.dlq, 1)
    assert (len(handler.calls), dead.own_headers, dead["group"]) == (11, copied, kafka.group)


def test_a_record_on_a_level_without_a_header_block_is_unroutable(kafka):
    kafka.create()
    with Service(kafka.config(print)):
        kafka.send(1, topic=kafka.fast, headers=[("own", b"1")])
        (dead,) = kafka.read(kafka.dlq, 1)
    assert (dead["reason"], dead["origin-topic"], dead.own_headers) == (
        "unroutable",
        kafka.fast,
        [("own", b"1")],
    )


def test_an_old_record_is_forwarded_with_the_current_timestamp(kafka):
    handler, now = first_attempts_fail(), int(time.time() * 1000)
    kafka.create(retention_ms=-1)
    kafka.send(1, timestamp=now - 30 * 86_400_000)
    with Service(kafka.config(handler, dlq={"retention": "1d"})):
        wait_until(lambda: len(handler.calls) == 2)
    (retry,) = kafka.read(kafka.fast)
    assert now <= retry.timestamp
    assert now < int(retry["due"])
    assert handler.calls[1].timestamp.timestamp() == (now - 30 * 86_400_000) / 1000


def test_levels_may_have_fewer_partitions_than_the_source(kafka):
    kafka.create(partitions=6)
    kafka.create(kafka.fast, partitions=2)
    kafka.create(kafka.dlq, partitions=1)
    kafka.send(1, partition=5)
    with Service(kafka.config(always(KeyError()))):
        assert kafka.read(kafka.dlq, 1)[0]["origin-partition"] == "5"


def produce_with_raw_header_name(kafka, name, value):
    """Calls librdkafka directly, because the Python binding refuses a header name that is not UTF-8."""
    c = ctypes.CDLL(confluent_kafka.cimpl.__file__)
    pointer, text, size = ctypes.c_void_p, ctypes.create_string_buffer(512), ctypes.c_size_t
    c.rd_kafka_conf_new.restype = c.rd_kafka_new.restype = pointer
    settings = pointer(c.rd_kafka_conf_new())
    c.rd_kafka_conf_set(settings, b"bootstrap.servers", kafka.address.encode(), text, size(512))
    producer = pointer(c.rd_kafka_new(0, settings, text, size(512)))
    topic, payload, header, end = 1, 4, 9, 0  # These are values of rd_kafka_vtype_t.
    c.rd_kafka_producev(
        producer,
        topic,
        kafka.topic.encode(),
        payload,
        value,
        size(len(value)),
        header,
        name,
        b"v",
        size(1),
        end,
    )
    assert c.rd_kafka_flush(producer, 30_000) == 0
    c.rd_kafka_destroy(producer)
