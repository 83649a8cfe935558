"""Checks Avro and Protobuf on a real broker against Confluent's serializers and Java's Avro library."""

import json
import subprocess
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf.type_pb2 import Field, Type

from redrive import DeadLetters, Message, Service
from tests.support.avro_schemas import (
    AN_ORDER,
    AN_ORDER_AS_JSON,
    COUNT,
    DAY,
    MONEY,
    ORDER,
    array,
    framed,
    record,
)
from tests.support.kafka import redrive
from tests.support.letters import letter, prepare
from tests.support.programs import jars, program
from tests.support.waiting import wait_until

SCHEMA_ID_LOCATIONS = [{}, {"schema.id.serializer": header_schema_id_serializer}]


def serialized(kafka, serializer, value):
    context = SerializationContext(kafka.topic, "value", [])
    return {"value": serializer(value, context), "headers": context.headers}


def handled(kafka, records, cls=dict, **settings):
    seen = []

    def handle(message: Message[cls]):
        seen.append(message.value)

    kafka.create()
    kafka.send_all(records)
    with Service(kafka.config(handle, **settings)):
        kafka.wait_for_commit()
    return seen


def test_confluents_avro_is_read_with_the_id_in_the_prefix_or_the_header(kafka, registry):
    registry.credentials = "user:secret"
    access = {"url": registry.url, "basic.auth.user.info": "user:secret"}
    client = SchemaRegistryClient(access)
    writers = [AvroSerializer(client, json.dumps(ORDER), conf=conf) for conf in SCHEMA_ID_LOCATIONS]
    records = [serialized(kafka, writer, AN_ORDER) for writer in writers]
    assert records[1]["headers"]
    assert handled(kafka, records, format="avro", schema_registry=access) == [AN_ORDER] * 2


@pytest.mark.parametrize("value", [Type(name="first in its file"), Field(name="second", number=2)])
def test_confluents_protobuf_is_read_framed_or_plain(kafka, registry, value):
    client = SchemaRegistryClient({"url": registry.url})
    writers = [ProtobufSerializer(type(value), client, conf) for conf in SCHEMA_ID_LOCATIONS]
    records = [
        *(serialized(kafka, writer, value) for writer in writers),
        {"value": value.SerializeToString()},
    ]
    assert handled(kafka, records, type(value), format="protobuf") == [value] * 3


def test_javas_avro_is_read_from_an_older_and_a_newer_schema(kafka, registry, avsc):
    older = record("Sale", n="int", total=MONEY)
    reader = record("Sale", n="long", total=MONEY, due=(["null", DAY], None))
    newer = record("Sale", n="long", tags=array("string"), total=MONEY, due=["null", DAY])
    values = [
        {"n": -1, "total": "\u0007\u00c6"},
        {"n": 2**40, "tags": ["é", "b"], "total": "\u00ff", "due": {"int": 1}},
    ]
    java = [program("java"), "-cp", jars("avro-1.12.1", "org.apache.avro:avro:1.12.1")]
    java += [
        Path(__file__).with_name("WriteAvro.java"),
        *map(json.dumps, [older, values[0], newer, values[1]]),
    ]
    lines = subprocess.run(java, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    records = [
        {"value": framed(registry.add("sales-value", schema), bytes.fromhex(line))}
        for schema, line in zip([older, newer], lines, strict=True)
    ]
    assert handled(
        kafka, records, format="avro", schema=avsc(reader), schema_registry={"url": registry.url}
    ) == [
        {"n": -1, "total": Decimal("19.90"), "due": None},
        {"n": 2**40, "total": Decimal("-0.01"), "due": date(1970, 1, 2)},
    ]


def test_records_wait_during_a_registry_outage_and_only_unreadable_ones_are_dead_lettered(kafka, registry):
    seen, number = [], registry.add("counts-value", COUNT)
    bad = [framed(99, b"\x02"), b"\xff\x00\xfe", b"", b"\x00\x00\x01"]
    kafka.create()
    kafka.send(framed(number, b"\x02"), *bad, framed(number, b"\x04"), key=b"k")
    config = kafka.config(
        lambda message: seen.append((message.value["n"], message.attempt)),
        format="avro",
        schema_registry={"url": registry.url},
    )
    registry.outage = (503, {})
    with Service(config):
        wait_until(lambda: registry.answered.count(503) >= 2)
        registry.outage = (401, {"error_code": 401})
        wait_until(lambda: registry.answered.count(401) >= 2)
        assert seen == []
        registry.outage = None
        kafka.wait_for_commit()
    assert seen == [(1, 1), (2, 1)]
    assert sorted(each.value for each in kafka.read(kafka.dlq, 4)) == sorted(bad)
    assert kafka.count(kafka.fast) == 0


def test_produce_writes_avro_that_confluents_deserializer_reads(kafka, registry, avsc, tmp_path):
    avsc(ORDER, "order")
    config = tmp_path / "service.yaml"
    settings = kafka.settings(format="avro", schema="order.avsc", schema_registry={"url": registry.url})
    config.write_text(json.dumps(settings))
    kafka.create()

    refused = redrive("produce", kafka.topic, "--config", config, stdin='{"id": 1}')
    assert "line 1: does not fit the schema ($.id" in refused.stderr
    assert registry.subjects == {}

    done = redrive("produce", kafka.topic, "--config", config, stdin=json.dumps(AN_ORDER_AS_JSON))
    assert done.returncode == 0, done.stderr
    (written,) = kafka.read(kafka.topic, 1)
    read = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
    assert read(written.value, SerializationContext(kafka.topic, "value")) == AN_ORDER
    assert list(registry.subjects) == [f"{kafka.topic}-value"]


def test_a_registry_value_of_plain_bytes_has_no_length(kafka, registry):
    writer = AvroSerializer(SchemaRegistryClient({"url": registry.url}), '"bytes"')
    records = [serialized(kafka, writer, each) for each in (b"hello", b"\x02A")]
    settings = {"format": "avro", "schema_registry": {"url": registry.url}}
    assert handled(kafka, records, bytes, **settings) == [b"hello", b"\x02A"]


def test_commands_show_and_search_an_avro_key_and_a_transform_keeps_the_branch(kafka, registry, tmp_path):
    payment = record("Payment", by=[record("Card", ref="string"), record("Bank", ref="string")])
    key = framed(registry.add(f"{kafka.topic}-key", record("Key", id="int", n="string")), b"T\x06abc")
    value = framed(registry.add(f"{kafka.topic}-value", payment), b"\x02\x02x")
    prepare(kafka)
    kafka.send_all([letter(kafka, 0, key=key, value=value)], topic=kafka.dlq)
    settings = {"format": "avro", "key_format": "avro", "schema_registry": {"url": registry.url}}
    (config := tmp_path / "service.yaml").write_text(json.dumps(kafka.settings(redact="key.n", **settings)))

    for command in (("dlq", "list"), ("find",)):
        assert '{"id":42,"n":"***"}' in redrive(*command, "--where", "key.id=42", "-c", config).stdout
    listed = json.loads(redrive("dlq", "list", "--json", "--reveal", "-c", config).stdout)
    assert listed["decoded_key"] == {"id": 42, "n": "abc"}

    with DeadLetters(kafka.config(**settings)) as letters:
        letters.replay(transform=lambda _: {"by": {"ref": "y"}}, check_superseded=False)
    assert kafka.read(kafka.waiting, 1)[0].value == value[:-1] + b"y"

    redrive(
        "produce", kafka.topic, "--key", '{"id": 42, "n": "abc"}', "-c", config, stdin='{"by": {"ref": "x"}}'
    )
    assert kafka.read(kafka.topic, 1)[0].key == key
