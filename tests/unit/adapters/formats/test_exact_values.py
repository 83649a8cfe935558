"""No value is changed in silence on its way to a handler, a selector or a producer."""

import copy
import json
import math
from dataclasses import dataclass, make_dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec
import pydantic
import pytest

from redrive import Message
from redrive.adapters.formats import to_json
from redrive.adapters.formats.avro.schema import AvroSchema
from redrive.adapters.formats.json import parse_json
from redrive.testing import Harness
from tests.support.avro_schemas import DAY, MONEY, framed, record

PAYMENT = record("Payment", by=[record("Card", ref="string"), record("Bank", ref="string")])
A_BANK = b"\x02\x02x"
CLASS_MAKERS = [
    lambda name, **fields: make_dataclass(name, fields.items()),
    lambda name, **fields: pydantic.create_model(name, **fields),
    lambda name, **fields: msgspec.defstruct(name, fields.items(), tag=True),
]


def received(annotation, *payloads, **settings):
    """Returns what the handler got for each payload, or else the dead letter's error."""

    def handle(message: Message[annotation]): ...

    harness = Harness(handle, settings)
    for payload in payloads:
        harness.send(payload)
    assert all(letter.message.raw in payloads for letter in harness.dead_letters)
    return [call.value for call in harness.calls] + [each.error_message for each in harness.dead_letters]


@pytest.mark.parametrize("make", CLASS_MAKERS)
def test_a_union_of_records_gives_the_class_of_the_branch_that_was_written(avsc, make):
    card, bank = make("Card", ref=str), make("BankModel", ref=str)
    settings = {"format": "avro", "schema": avsc(PAYMENT)}
    [payment] = received(make("Payment", by=card | bank), A_BANK, **settings)
    assert type(payment.by) is bank
    [error] = received(make("Payment", by=card), A_BANK, **settings)
    assert "$.by is a shop.Bank" in error


def test_a_branch_is_chosen_by_its_class_its_name_or_the_original():
    @dataclass
    class Bank:
        ref: str

    schema = AvroSchema(json.dumps(PAYMENT))
    assert schema.write(make_dataclass("Payment", ["by"])(Bank("x"))) == A_BANK
    assert schema.write({"by": {"Bank": {"ref": "x"}}}) == A_BANK
    assert schema.write(schema.read(A_BANK)) == A_BANK
    assert schema.write({"by": {"ref": "x"}}, schema.read(A_BANK, with_branches=True)) == A_BANK


@pytest.mark.parametrize(
    ("schema", "data", "value"),
    [
        (record("R", a=("string", None)), b"\x02x", {"a": "x"}),
        (MONEY | {"precision": 2, "scale": 4}, b"\x02\x01", b"\x01"),
        ({"type": "bytes", "logicalType": "decimal"}, b"\x02\x01", b"\x01"),
        ({"type": "string", "logicalType": "uuid"}, b"\x00", ""),
        (record("record", next=["null", "record"]), b"\x02\x00", {"next": {"next": None}}),
    ],
)
def test_what_java_accepts_is_read(schema, data, value):
    assert AvroSchema(json.dumps(schema)).read(data) == value


def test_an_avro_error_names_the_field():
    with pytest.raises(ValueError, match=r"^\$\.by\.ref is not UTF-8"):
        AvroSchema(json.dumps(PAYMENT)).read(b"\x02\x02\xff")


@pytest.mark.parametrize("make", CLASS_MAKERS)
def test_a_date_beyond_pythons_range_arrives_as_its_number_or_is_refused_by_name(avsc, make):
    data = AvroSchema(json.dumps(record("R", day=DAY))).write({"day": 35 * 86400})
    settings = {"format": "avro", "schema": avsc(record("R", day=DAY))}
    assert received(make("R", day=date | int), data, **settings)[0].day == 35 * 86400
    assert "$.day is beyond the range" in received(make("R", day=date), data, **settings)[0]


@pytest.mark.parametrize(
    ("kind", "text", "problem"),
    [
        (MONEY, '"1.239"', "more than 2 digits after"),
        (MONEY, "1e99999", "more than 7 digits before"),
        ("float", "16777217", "exactly"),
        ("double", "1e400", "exactly"),
        ({"type": "long", "logicalType": "timestamp-millis"}, '"2024-01-01T00:00:00.0001Z"', "finer"),
        ({"type": "long", "logicalType": "timestamp-millis"}, '"2024-01-01T00:00:00"', "no time zone"),
    ],
)
def test_a_value_that_avro_would_change_is_refused_by_name(kind, text, problem):
    with pytest.raises(ValueError, match=rf"^\$\.a .*{problem}"):
        AvroSchema(json.dumps(record("R", a=kind))).write({"a": parse_json(text)})


@pytest.mark.parametrize("text", ["12345678901234567.89", '"1.230"', "7"])
def test_a_decimal_is_written_exactly(text):
    schema = AvroSchema(json.dumps(MONEY | {"precision": 20}))
    assert schema.read(schema.write(parse_json(text))) == Decimal(text.strip('"'))


@pytest.mark.parametrize("make", CLASS_MAKERS)
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", framed(7, b"")])
@pytest.mark.parametrize("other", [b"1", b"NaN"])
def test_a_json_number_reaches_a_decimal_with_all_its_digits(make, start, other):
    [value] = received(make("R", a=list[Decimal]), start + b'{"a": [12345678901234567.890], "b": %s}' % other)
    assert str(value.a[0]) == "12345678901234567.890"


@pytest.mark.parametrize("make", CLASS_MAKERS)
def test_a_number_that_a_float_cannot_hold_is_refused_by_name(make):
    payloads = [b'{"a": %s, "b": 9007199254740993}' % each for each in (b"1", b"9007199254740993", b"1e400")]
    value, *errors = received(make("R", a=float, b=int), *payloads)
    assert (value.a, value.b) == (1.0, 9007199254740993)
    assert ["$.a cannot be held by a float" in error for error in errors] == [True, True]


def test_json_is_read_after_a_schema_id_and_still_in_utf_16():
    payloads = [framed(7, b'{"id": 1}'), b"\1" + bytes(16) + b"1", "123".encode("utf-16-be"), b"1e400"]
    assert received(object, *payloads) == [{"id": 1}, 1, 123, Decimal("1e400")]


@pytest.mark.parametrize(
    ("start", "name"), [(b"\3\0" + b"i" * 16, "AWS Glue"), (bytes(8) + b"\7", "Apicurio")]
)
def test_an_error_names_a_framing_that_is_not_read(avsc, start, name):
    assert name in received(object, start + b"{}")[0]
    assert name in received(object, start + A_BANK, format="avro", schema=avsc(PAYMENT))[0]


def test_json_is_written_back_with_all_its_digits_and_nan_does_not_become_null():
    text = b'{"a":12345678901234567.89,"b":1E+400,"c":null,"d":0.5}'
    assert to_json(parse_json(text)) == text
    for make in CLASS_MAKERS[:2]:
        assert to_json(make("R", a=list[float])(a=[math.nan, -math.inf])) == b'{"a":["NaN","-Infinity"]}'
    assert math.isnan(received(object, {"a": math.nan})[0]["a"])


def test_ids_that_differ_only_beyond_a_floats_digits_are_not_duplicates():
    payloads = [b'{"id": 12345678901234567.8%d}' % digit for digit in (8, 9, 9)]
    assert len(received(object, *payloads, idempotency={"key": "value.id"})) == 2


@pytest.mark.parametrize("shape", [b"%de400", b"[%de400]", b"%de-400"])
def test_ids_beyond_a_floats_range_are_told_apart(shape):
    payloads = [b'{"id": %s}' % (shape % digit) for digit in (1, 2, 2)]
    assert len(received(object, *payloads, idempotency={"key": "value.id"})) == 2


def test_a_copy_of_a_value_keeps_its_digits():
    text = b"[12345678901234567.89,1e400,1e-400]"
    assert to_json(copy.deepcopy(parse_json(text))) == text


def test_an_avro_nan_survives_its_json_form():
    schema, data = AvroSchema('["null", "double"]'), bytes.fromhex("02000000000000f87f")
    assert schema.write(json.loads(to_json(schema.read(data)))) == data


class Cents(pydantic.BaseModel):
    amount: Annotated[Decimal, pydantic.BeforeValidator(lambda cents: cents / 100)]
    other: Any = None
    count: int = 0
    nested: Decimal = pydantic.Field(0, validation_alias=pydantic.AliasPath("a", "b"))


def test_only_a_number_that_would_lose_digits_is_changed_on_its_way_to_pydantic():
    payload = b'{"amount": 1999, "other": 5, "count": 9007199254740993.0, "a": {"b": 12345678901234567.89}}'
    [value] = received(Cents, payload)
    assert (value.amount, value.other, value.count) == (Decimal("19.99"), 5, 9007199254740993)
    assert value.nested == Decimal("12345678901234567.89")


T = TypeVar("T")


@dataclass
class Holder(Generic[T]):
    by: T


def test_generic_classes_and_named_tuples_are_looked_into(avsc):
    card, bank = (make_dataclass(name, [("ref", str)]) for name in ("Card", "Bank"))
    assert received(Holder[card | bank], A_BANK, format="avro", schema=avsc(PAYMENT))[0].by == bank("x")
    pair = NamedTuple("Pair", [("a", int), ("b", float)])  # noqa: UP014
    assert "$.by[1] cannot be held" in received(Holder[pair], b'{"by": [1, 9007199254740993]}')[0]


def test_one_class_may_serve_every_branch(avsc):
    shared = make_dataclass("CardOrOther", [("ref", str)])
    assert received(Holder[shared], A_BANK, format="avro", schema=avsc(PAYMENT))[0].by == shared("x")


@pytest.mark.parametrize("make", CLASS_MAKERS)
def test_an_object_is_written_to_the_branch_that_its_class_is_named_after(make):
    bank = make("BankModel", ref=str)
    assert AvroSchema(json.dumps(PAYMENT)).write(make("Payment", by=bank)(by=bank(ref="x"))) == A_BANK
