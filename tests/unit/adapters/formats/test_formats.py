"""Tests the JSON, text and bytes formats, and decoding into a handler's annotated type."""

import codecs
import math
from dataclasses import dataclass
from datetime import date
from typing import Any, TypedDict

import msgspec
import pydantic
import pytest

from redrive import ConfigError, Message
from redrive.testing import Harness


@dataclass
class Data:
    id: int


class Typed(TypedDict):
    id: int


class Struct(msgspec.Struct):
    id: int


class Model(pydantic.BaseModel):
    id: int


class Strict(pydantic.BaseModel, strict=True):
    day: date


@pydantic.dataclasses.dataclass
class Checked:
    id: pydantic.PositiveInt


@dataclass
class Mixed:
    model: Model


SCHEMAS = [Data, Typed, Struct, Model, Checked]


def sent(schema, *payloads, format="json"):
    def handle(message: Message[schema]): ...

    harness = Harness(handle, {"format": format})
    for payload in payloads:
        harness.send(payload)
    return [call.value for call in harness.calls], harness.dead_letters


@pytest.mark.parametrize("schema", SCHEMAS)
def test_the_annotation_is_the_schema(schema):
    good = [schema(id=1), {"id": 1, "extra": 2}, codecs.BOM_UTF8 + b'{"id": 1}']
    values, letters = sent(schema, *good, {"id": "secret"}, {}, b"null", b"")
    assert values == [schema(id=1)] * 3
    assert [letter.category for letter in letters] == ["deserialization"] * 4
    assert "id" in letters[0].error_message
    assert "secret" not in letters[0].error_message + letters[0].stacktrace


def test_models_may_be_in_unions_lists_and_dataclasses():
    assert sent(list[Model | Strict], [{"id": 1}])[0] == [[Model(id=1)]]
    assert sent(Mixed, {"model": {"id": 1}})[0] == [Mixed(Model(id=1))]


def test_a_pydantic_dataclass_runs_its_validators():
    assert sent(Checked, {"id": -1})[0] == []


def test_a_strict_model_reads_a_date_after_a_byte_order_mark():
    assert sent(Strict, codecs.BOM_UTF8 + b'{"day": "2025-01-02"}')[0] == [Strict(day=date(2025, 1, 2))]


@pytest.mark.parametrize("schema", [Any, object])
def test_everyday_json_is_handled(schema):
    values, _ = sent(schema, b"NaN", codecs.BOM_UTF8 + b"[]", b"{}", b"null", b"0", b"1\n", b"1" * 30)
    assert math.isnan(values[0])
    assert values[1:] == [[], {}, None, 0, 1, int("1" * 30)]


@pytest.mark.parametrize("schema", [Data, Model])
def test_a_long_integer_reaches_a_typed_field_exactly(schema):
    assert sent(schema, b'{"id": %d}' % (10**30 + 1))[0] == [schema(id=10**30 + 1)]


# Typed schemas skip the unknown field, which takes little stack. Newer Pythons limit recursion by the stack
# that is left, so these cases need deeper nesting.
@pytest.mark.parametrize(("schema", "depth"), [(Any, 100_000), *((each, 1_000_000) for each in SCHEMAS)])
def test_json_that_nests_too_deeply_is_dead_lettered_and_the_next_record_is_handled(schema, depth):
    deep = b'{"id": 1, "x": ' + b"[" * depth + b"]" * depth + b"}"
    values, [letter] = sent(schema, deep, {"id": 1})
    assert (len(values), letter.category, letter.message.raw) == (1, "deserialization", deep)


@pytest.mark.parametrize(
    ("format", "schema"), [("json", Data), ("json", Model), ("text", str), ("bytes", bytes)]
)
def test_a_tombstone_is_not_a_decoding_error(format, schema):
    assert sent(schema, None, format=format) == ([None], [])


def test_text_must_be_utf_8_and_bytes_may_be_anything():
    values, [letter] = sent(str, "é", "", b"\xff", format="text")
    assert (values, letter.message.raw) == (["é", ""], b"\xff")
    assert sent(bytes, b"\xff", bytearray(b"a"), format="bytes")[0] == [b"\xff", b"a"]


@pytest.mark.parametrize(
    ("format", "schema"), [("text", Data), ("bytes", str), ("json", type("Plain", (), {}))]
)
def test_an_annotation_that_no_payload_can_fit_is_refused_at_the_start(format, schema):
    with pytest.raises(ConfigError, match="Change the format or the annotation"):
        sent(schema, format=format)
