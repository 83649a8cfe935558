"""Tests how the Avro codec uses the Schema Registry, with a fake registry."""

from datetime import date

import pytest

from redrive import Config, DeserializationError, TransientError
from redrive.adapters.formats import Formats
from redrive.adapters.formats.avro import schema_cache
from redrive.core.model.record import Record
from redrive.testing import Harness
from tests.support.avro_schemas import COUNT, DAY, array, framed, record
from tests.support.waiting import wait_until


def formats_and_codec(registry, **settings):
    config = Config(group="g", topics=["t"], format="avro", schema_registry={"url": registry.url}, **settings)
    formats = Formats(config)
    return formats, formats.codec(config)


def record_with(value):
    return Record("t", 0, 0, 0, None, value)


def test_asking_whether_a_record_is_ready_does_not_wait_for_the_registry(registry):
    sample = record_with(framed(registry.add("t-value", COUNT), b"\x02"))
    _, codec = formats_and_codec(registry)
    registry.responsive.clear()
    assert not any(codec.ready(sample) for _ in range(100))
    registry.responsive.set()
    wait_until(lambda: codec.ready(sample))
    assert codec.decode(sample) == {"n": 1}
    assert registry.answered == [200]


@pytest.mark.parametrize("value", [b"\xff\x00\xfe", b"", b"\x00\x00\x01", b"\x00\xff\xff\xff\xff\x02"])
def test_a_record_that_names_no_schema_is_refused_without_a_request(registry, value):
    _, codec = formats_and_codec(registry)
    assert codec.ready(record_with(value))
    with pytest.raises(DeserializationError, match="names no schema"):
        codec.decode(record_with(value))
    assert registry.answered == []


@pytest.mark.parametrize(
    "outage",
    [(503, {}), (401, {}), (404, b"<html>"), (404, {"error_code": 404}), (200, b"<html>"), (200, {})],
)
def test_a_registry_outage_or_an_unexpected_response_is_a_transient_error(registry, outage):
    sample = record_with(framed(registry.add("t-value", COUNT), b"\x02"))
    formats, codec = formats_and_codec(registry)
    registry.outage = outage
    with pytest.raises(TransientError):
        codec.decode(sample)
    assert formats.registry_up is False
    registry.outage = None
    assert codec.decode(sample) == {"n": 1}
    assert formats.registry_up is True


def test_garbage_that_looks_like_a_guid_is_rejected_by_a_registry_without_guid_lookup(registry):
    garbage, (_, codec) = record_with(b"\x01" * 20), formats_and_codec(registry)
    registry.looks_up = set()
    with pytest.raises(TransientError):
        codec.decode(garbage)
    registry.looks_up = {"ids"}
    with pytest.raises(DeserializationError, match="has no schema"):
        codec.decode(garbage)


def test_an_unknown_schema_id_is_cached_for_a_limited_time(registry, monkeypatch):
    sample = record_with(framed(1, b"\x02"))
    _, codec = formats_and_codec(registry)
    for _ in range(3):
        with pytest.raises(DeserializationError, match="no schema 1"):
            codec.decode(sample)
    assert registry.answered == [404]
    registry.add("t-value", COUNT)
    monkeypatch.setattr(schema_cache, "_REFUSAL_SECONDS", 0)
    wait_until(lambda: codec.ready(sample))
    assert codec.decode(sample) == {"n": 1}


def test_references_are_followed_through_several_levels(registry, avsc):
    registry.add("shop.Count", COUNT)
    registry.add("shop.Line", record("Line", count="Count"), ["shop.Count"])
    basket = record("Basket", line="Line", spare=["null", "Count"])
    sample = record_with(
        framed(registry.add("t-value", basket, ["shop.Line", "shop.Count"]), b"\x02\x02\x04")
    )
    assert formats_and_codec(registry)[1].decode(sample) == {"line": {"count": {"n": 1}}, "spare": {"n": 2}}
    reader = avsc(record("Basket", spare=["null", COUNT]))
    assert formats_and_codec(registry, schema=reader)[1].decode(sample) == {"spare": {"n": 2}}


def test_a_schema_that_the_reader_cannot_resolve_is_a_deserialization_failure(registry, avsc):
    sample = record_with(framed(registry.add("t-value", COUNT), b"\x02"))
    with pytest.raises(DeserializationError, match="does not fit the reader"):
        formats_and_codec(registry, schema=avsc(record("Count", m="int")))[1].decode(sample)


def test_the_harness_writes_with_the_subjects_latest_schema(registry):
    registry.add("events-value", COUNT)
    registry.add("events-value", record("Count", n="int", unit=("string", "kg")))
    harness = Harness(lambda message: None, {"format": "avro", "schema_registry": {"url": registry.url}})
    harness.send({"n": 1})
    assert harness.calls[0].value == {"n": 1, "unit": "kg"}


def test_a_field_that_the_writers_schema_lacks_gets_a_fresh_typed_default(avsc, registry):
    def handle(message):
        message.value["tags"].append("seen")

    reader = record("Count", n="long", due=(DAY, 1), seal=("bytes", "\u00ff"), tags=(array("string"), []))
    config = {"format": "avro", "schema": avsc(reader), "schema_registry": {"url": registry.url}}
    harness = Harness(handle, config)
    older = framed(registry.add("events-value", COUNT), b"\x02")
    harness.send(older)
    harness.send(older)
    harness.drain()
    expected = {"n": 1, "due": date(1970, 1, 2), "seal": b"\xff", "tags": ["seen"]}
    assert [call.value for call in harness.calls] == [expected] * 2
