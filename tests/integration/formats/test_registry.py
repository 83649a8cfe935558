"""Tests how the Avro codec uses the Schema Registry, with a fake registry."""

from datetime import date
from types import SimpleNamespace

import pytest

from redrive import Config, DeserializationError, RedriveError, Service, TransientError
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
    with pytest.raises(DeserializationError, match=r"\$\.m is missing, and has no default"):
        formats_and_codec(registry, schema=avsc(record("Count", m="int")))[1].decode(sample)


def test_the_harness_writes_with_the_subjects_latest_schema(registry):
    registry.add("events-value", COUNT)
    registry.add("events-value", record("Count", n="int", unit=("string", "kg")))
    harness = Harness(
        lambda message: None, {"format": "avro", "schema_registry": {"url": registry.url}}, connect=True
    )
    harness.send({"n": 1})
    assert harness.calls[0].value == {"n": 1, "unit": "kg"}


def test_a_field_that_the_writers_schema_lacks_gets_a_fresh_typed_default(avsc, registry):
    def handle(message):
        message.value["tags"].append("seen")

    reader = record("Count", n="long", due=(DAY, 1), seal=("bytes", "\u00ff"), tags=(array("string"), []))
    config = {"format": "avro", "schema": avsc(reader), "schema_registry": {"url": registry.url}}
    harness = Harness(handle, config, connect=True)
    older = framed(registry.add("events-value", COUNT), b"\x02")
    harness.send(older)
    harness.send(older)
    expected = {"n": 1, "due": date(1970, 1, 2), "seal": b"\xff", "tags": ["seen"]}
    assert [call.value for call in harness.calls] == [expected] * 2


def two_schemas(registry):
    """Registers two schemas, denies the second, and returns a record of each."""
    ids = [registry.add("t-value", COUNT), registry.add("a-value", record("Other", n="int"))]
    registry.denied = {ids[1]}
    return [record_with(framed(id, b"\x02")) for id in ids]


@pytest.mark.parametrize("order", [(0, 1, 0), (1, 0, 1, 0)])
def test_a_schema_that_alone_is_denied_holds_back_its_partition_only_for_a_while(
    kafka, registry, monkeypatch, order
):
    monkeypatch.setattr(schema_cache, "_DENIAL_SECONDS", 0.2)
    samples, seen = two_schemas(registry), []
    kafka.create()
    kafka.send(*(samples[index].value for index in order), key=b"k")
    config = kafka.config(
        lambda message: seen.append(message.attempt), format="avro", schema_registry={"url": registry.url}
    )
    with Service(config):
        kafka.wait_for_commit()
    assert seen == [1, 1]
    assert [each.value for each in kafka.read(kafka.dlq, sum(order))] == [samples[1].value] * sum(order)


def test_a_denied_schema_is_waited_for_then_refused_and_read_once_it_is_allowed(registry, monkeypatch):
    (_, denied), (formats, codec) = two_schemas(registry), formats_and_codec(registry)
    with pytest.raises(TransientError, match="HTTP 403 for schema 2"):
        codec.decode(denied)
    assert formats.registry_up is True
    monkeypatch.setattr(schema_cache, "_DENIAL_SECONDS", 0)
    with pytest.raises(DeserializationError, match=r"HTTP 403 for schema 2\. Let the credentials"):
        codec.decode(denied)
    registry.denied = set()
    monkeypatch.setattr(schema_cache, "_REFUSAL_SECONDS", 0)
    assert codec.decode(denied) == {"n": 1}


@pytest.mark.parametrize("fault", [{"outage": (403, {})}, {"outage": (503, {})}, {"denied": {1, 2}}])
def test_a_registry_that_serves_no_schema_any_more_is_waited_for_without_limit(registry, monkeypatch, fault):
    monkeypatch.setattr(schema_cache, "_DENIAL_SECONDS", 0)
    (cached, denied), (formats, codec) = two_schemas(registry), formats_and_codec(registry)
    codec.decode(cached)
    vars(registry).update(fault)
    for _ in range(2):
        with pytest.raises(TransientError, match="unavailable"):
            codec.decode(denied)
    assert formats.registry_up is False


def test_time_in_an_outage_does_not_count_against_a_denied_schema(registry, monkeypatch):
    (_, denied), (_, codec) = two_schemas(registry), formats_and_codec(registry)

    def is_refused_at(seconds, outage=None):
        monkeypatch.setattr(schema_cache, "time", SimpleNamespace(monotonic=lambda: seconds))
        registry.outage = outage
        with pytest.raises((TransientError, DeserializationError)) as raised:
            codec.decode(denied)
        return raised.type is DeserializationError

    refused = [
        is_refused_at(0),
        is_refused_at(50, (503, {})),
        is_refused_at(100),
        is_refused_at(159),
        is_refused_at(160),
    ]
    assert refused == [False, False, False, False, True]


def test_a_service_asks_again_for_a_schema_that_a_lagging_registry_does_not_know_yet(registry):
    sample, (_, codec) = record_with(framed(1, b"\x02")), formats_and_codec(registry)
    wait_until(lambda: codec.ready(sample) or registry.answered)
    registry.add("t-value", COUNT)
    wait_until(lambda: codec.ready(sample))
    assert (codec.decode(sample), registry.answered[0]) == ({"n": 1}, 404)


def test_ids_that_stay_unknown_are_refused_and_only_the_first_is_waited_for_in_full(registry, monkeypatch):
    _, codec = formats_and_codec(registry)
    for id, seconds in ((1, 0.2), (2, 3600)):
        monkeypatch.setattr(schema_cache, "_UNKNOWN_SECONDS", seconds)
        wait_until(lambda id=id: codec.ready(record_with(framed(id, b"\x02"))))
        with pytest.raises(DeserializationError, match=f"no schema {id}, or the credentials lack permission"):
            codec.decode(record_with(framed(id, b"\x02")))


def test_the_harness_leaves_the_registry_and_the_url_alone_unless_asked(registry, avsc):
    config = {"format": "avro", "schema_registry": {"url": registry.url}, "handler": {"url": registry.url}}
    harness = Harness(config=config | {"schema": avsc(COUNT)})
    harness.send({"n": 1})
    assert ([call.value for call in harness.calls], harness.failures) == ([{"n": 1}], [])
    harness.send(framed(1, b"\x02"))
    assert "connect=True" in harness.dead_letters[0].error_message
    with pytest.raises(RedriveError, match="connect=True"):
        Harness(config=config).send({"n": 1})
    assert registry.answered == []
