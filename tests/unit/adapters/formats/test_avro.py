import json
import re
import subprocess
import sys
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pydantic
import pytest

from redrive import Category, ConfigError, Message
from redrive.adapters.formats import to_json
from redrive.adapters.formats.avro.schema import AvroSchema
from redrive.core.model.dead_letter import unwrap
from redrive.testing import Harness
from tests.support.avro_schemas import (
    AN_ORDER,
    AN_ORDER_AS_JSON,
    COUNT,
    DAY,
    MONEY,
    ORDER,
    array,
    record,
)

HUGE = b"\x80\x80\x80\x80\x80\x40"  # This is 2^40 in Avro's variable-length encoding.


@dataclass
class Order:
    id: UUID
    at: datetime
    due: date | None
    total: Decimal
    seal: bytes
    tags: list[str]


def accept(message):
    message.value  # noqa: B018


def avro(handler=accept, **settings):
    return Harness(handler, {"format": "avro", **settings})


@pytest.mark.parametrize("cls", [Order, pydantic.create_model("Model", **Order.__annotations__)])
def test_logical_types_reach_the_annotated_class(avsc, cls):
    def handle(message: Message[cls]): ...

    harness = avro(handle, schema=avsc(ORDER))
    for value in (AN_ORDER, cls(**AN_ORDER), AN_ORDER_AS_JSON):
        harness.send(value)
    assert [call.value for call in harness.calls] == [cls(**AN_ORDER)] * 3


def test_logical_types_and_bytes_can_be_written_as_json():
    assert json.loads(to_json(AN_ORDER)) == AN_ORDER_AS_JSON


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (ORDER, b"\xff\x00\xfe"),
        (ORDER, b""),
        (ORDER, b"\x00\x00\x01"),
        (COUNT, b"\x02\x02"),
        (["null", "int"], b"\x01\x02"),
        ("string", b"\x0esecret\xff"),
    ],
)
def test_bad_bytes_are_dead_lettered_at_once_and_not_quoted(avsc, schema, value):
    harness = avro(schema=avsc(schema))
    harness.send(value)
    (letter,) = harness.dead_letters
    assert letter.category is Category.DESERIALIZATION
    assert "secret" not in repr(unwrap(letter).envelope)


def parsed(schema):
    return AvroSchema(json.dumps(schema))


@pytest.mark.parametrize(
    ("kind", "data", "problem"),
    [
        ("string", b"\x08ab", "claims more bytes"),
        ("string", b"\x01ab", "claims more bytes"),
        ("double", b"123", "claims more bytes"),
        ("long", b"\x80", "claims more bytes"),
        (["null", "int"], b"", "claims more bytes"),
        (["null", "int"], b"\x04", "names a branch"),
        (["null", "int"], b"\x01\x02", "names a branch"),
        (["null", "int"], b"\x03", "names a branch"),
        ({"type": "enum", "name": "E", "symbols": ["A"]}, b"\x01", "names a branch or a symbol"),
        ({"type": "map", "values": "null"}, b"\x02\x02\xff\0", "has a key that is not UTF-8"),
        (array("null"), HUGE, "claims more items"),
        (array("null"), b"\x80\x80\x20", "claims more items"),  # 2^18 items are within fastavro's own limit.
    ],
)
def test_an_error_in_the_bytes_names_its_field(kind, data, problem):
    schema = parsed(record("Outer", first=COUNT, second=record("Inner", bad=kind)))
    with pytest.raises(ValueError, match=rf"^\$\.second\.bad {problem}"):
        schema.read(b"\x02" + data)


@pytest.mark.parametrize("depth", [60, 190])
def test_a_record_may_hold_itself_many_levels_deep(depth):
    schema = parsed(record("Link", next=["null", "Link"], tags=array("string")))
    data = b"\x02" * depth + b"\0" + b"\x02\x02a\0" * (depth + 1)
    assert schema.write(schema.read(data)) == data


def test_the_deepest_payload_is_refused_within_a_small_stack():
    code = """if True:
        import sys, threading
        from redrive.adapters.formats.avro.schema import AvroSchema
        sys.setrecursionlimit(100_000)
        threading.stack_size(1 << 20)
        threading.Thread(target=AvroSchema(sys.argv[1]).read, args=[b"\\x02" * 10_000]).start()
    """
    command = [sys.executable, "-c", code, json.dumps(record("Link", next=["null", "Link"]))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (0, "RecursionError")


@pytest.mark.parametrize(
    ("written", "wanted", "value", "expected"),
    [
        ({"type": "string", "logicalType": "uuid"}, "string", UUID(int=7), str(UUID(int=7))),
        ({"type": "long", "logicalType": "timestamp-millis"}, ["null", "long"], 5, 5),
        (
            {"type": "string", "logicalType": "uuid"},
            {"type": "string", "logicalType": "varchar"},
            UUID(int=7),
            str(UUID(int=7)),
        ),
        (
            {"type": "long", "logicalType": "timestamp-nanos"},
            {"type": "long", "logicalType": "timestamp-millis"},
            5,
            5,
        ),
        (DAY, "long", 5, 5),
        (MONEY, "bytes", Decimal("0.01"), b"\x01"),
        ("int", DAY, 1, date(1970, 1, 2)),
        (MONEY, MONEY | {"scale": 4}, Decimal("0.01"), Decimal("0.01")),
    ],
)
def test_the_readers_schema_decides_whether_a_value_has_a_logical_type(written, wanted, value, expected):
    writer = parsed(written)
    assert writer.read(writer.write(value), parsed(wanted)) == expected


def test_a_uuid_may_be_stored_in_16_bytes():
    schema, id = parsed({"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}), UUID(int=7)
    assert schema.read(id.bytes) == id
    assert schema.write(id) == schema.write(str(id)) == id.bytes


def test_the_default_of_a_double_may_be_text():
    reader = parsed(record("Count", ratio=("double", "1.5"), note=(["double", "string"], "1.5")))
    assert parsed(COUNT).read(b"\x02", reader) == {"ratio": 1.5, "note": "1.5"}


def test_a_whole_number_is_rounded_to_the_readers_float():
    writer, reader = (
        parsed(record("Count", a="long")),
        parsed(record("Count", a="float", b=("float", 2**24 + 1))),
    )
    assert writer.read(writer.write({"a": 2**24 + 1}), reader) == {"a": 2.0**24, "b": 2.0**24}


def test_a_field_that_an_alias_renames_does_not_fill_a_new_field_of_its_old_name():
    later = record("Book", name="string", title=("string", "none"))
    later["fields"][0]["aliases"] = ["title"]
    writer, reader = parsed(record("Book", title="string")), parsed(later)
    assert writer.read(writer.write({"title": "a"}), reader) == {"name": "a", "title": "none"}
    assert reader.read(reader.write({"name": "a", "title": "b"})) == {"name": "a", "title": "b"}


def test_a_branch_with_the_writers_full_name_as_an_alias_is_preferred_to_a_namesake():
    renamed = record("shop.Payment", kind=("string", "renamed")) | {"aliases": ["shop.Card"]}
    reader = parsed([record("games.Card", kind=("string", "namesake")), renamed])
    assert parsed(record("shop.Card")).read(b"", reader) == {"kind": "renamed"}


def test_a_schema_file_may_have_comments_and_a_byte_order_mark(tmp_path):
    path = tmp_path / "text.avsc"
    path.write_bytes(b'\xef\xbb\xbf// One.\n{"type": /* Two. */ "string", "doc": "http://a/*"}')
    seen = []
    harness = avro(lambda message: seen.append(message.value), schema=str(path))
    harness.send(b"\x02a")
    harness.drain()
    assert seen == ["a"]


DECODE_WITH_MEMORY_LIMIT = """
import resource, sys
from redrive.testing import Harness
harness = Harness(lambda message: message.value, {"format": "avro", "schema": sys.argv[1]})
harness.send(b"\\0")
resource.setrlimit(resource.RLIMIT_DATA, (512 << 20, 512 << 20))
harness.send(sys.stdin.buffer.read())
harness.send(b"\\0")
print(len(harness.calls), *[letter.category for letter in harness.dead_letters])
"""
# Schemas with payloads that would take too much memory, stack or time to decode.
OVERSIZED = {
    "string": ("string", HUGE + b"x"),
    "nulls": (array("null"), HUGE + b"\0"),
    "nested nulls": (array(array("null")), b"\xa0\x9c\x01" + b"\xa0\x9c\x01\0" * 10_000 + b"\0"),
    "empty records": (array(record("Outer", inner=record("Empty"))), HUGE + b"\0"),
    "depth of arrays": (record("Tree", below=array(array(array("Tree")))), b"\x02" * 500_000),
    "doubles": (array("double"), HUGE + b"\0"),
    "depth": (record("Link", next=["null", "Link"]), b"\x02" * 500_000 + b"\0"),
    "decimal": (MONEY, b"\x80\x89\x7a" + b"\x7f" * 1_000_000),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_a_payload_that_would_expand_hugely_is_refused_within_a_memory_limit(avsc, case):
    schema, value = OVERSIZED[case]
    command = [sys.executable, "-c", DECODE_WITH_MEMORY_LIMIT, avsc(schema)]
    done = subprocess.run(command, input=value, capture_output=True, timeout=240)
    assert done.stdout == b"2 deserialization\n", done.stderr


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({}, "$.n is missing"),
        ({"n": "1"}, "type int"),
        ({"n": 2**31}, "range"),
        ({"n": 1, "m": 1}, "$.m is not"),
    ],
)
def test_a_value_that_does_not_fit_is_not_written(avsc, value, expected):
    with pytest.raises(ValueError, match=re.escape(expected)):
        avro(schema=avsc(COUNT)).send(value)


@pytest.mark.parametrize("text", ["{", '{"type": "record"}', '"Missing"', "7"])
def test_a_bad_schema_file_is_a_config_error(avsc, text):
    path = avsc(None)
    Path(path).write_text(text)
    with pytest.raises(ConfigError, match="is not an Avro schema"):
        avro(schema=path)


def test_a_schema_file_has_a_size_limit(avsc):
    with pytest.raises(ConfigError, match="larger than the limit of 16 MiB"):
        avro(schema=avsc({"type": "string", "doc": "a" * 2**24}))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "avro needs a schema"),
        ({"schema": "absent.avsc"}, "cannot read"),
        ({"schema_registry": {"url": "user:secret@127.0.0.1"}}, "starts with http"),
        ({"schema_registry": {"url": "http://127.0.0.1", "colour": "red"}}, "colour"),
        ({"schema_registry": {"url": "http://127.0.0.1", "timeout": "soon"}}, "must be a number"),
    ],
)
def test_invalid_settings_are_refused_at_startup(settings, expected):
    with pytest.raises(ConfigError, match=expected) as caught:
        avro(**settings)
    assert "secret" not in str(caught.value)
