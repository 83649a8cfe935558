import pytest
from google.protobuf.type_pb2 import Field, Type

from redrive import Category, Config, ConfigError, Message
from redrive.adapters.formats import Formats
from redrive.core.model.record import Record
from redrive.testing import Harness

PROTOBUF = {"format": "protobuf"}


def handle(message: Message[Field | None]): ...


def test_a_message_reaches_the_handler_as_the_annotated_class():
    harness = Harness(handle, PROTOBUF)
    for value in (Field(name="a"), {"name": "a"}, b"", None):
        harness.send(value)
    assert [call.value for call in harness.calls] == [Field(name="a"), Field(name="a"), Field(), None]


@pytest.mark.parametrize(
    "value", [b"\xff\x00\xfe", b"\0\0\1", b"\0\0\0\0\1", b"\0\0\0\0\1\x80\x80\x80\x80\x40"]
)
def test_bad_bytes_are_dead_lettered_at_once(value):
    harness = Harness(handle, PROTOBUF)
    harness.send(value)
    assert [letter.category for letter in harness.dead_letters] == [Category.DESERIALIZATION]


def test_selectors_see_field_names_and_defaults_or_the_raw_bytes_without_a_message_class():
    config = Config(group="g", topics=["t"], **PROTOBUF)
    record = Record("t", 0, 0, 0, None, Field(type_url="a").SerializeToString())
    assert (
        Formats(config).codec(config, Field).plain(record).items() >= {"type_url": "a", "number": 0}.items()
    )
    assert Formats(config).codec(config).plain(record) == record.value


def test_an_annotation_that_is_not_a_protobuf_message_is_a_config_error():
    def wrong(message: Message[dict]): ...

    with pytest.raises(ConfigError, match="protoc"):
        Harness(wrong, PROTOBUF)


@pytest.mark.parametrize(
    ("cls", "indexes", "is_read"),
    [
        (Type, b"\0", True),
        (Type, b"\2\0", True),
        (Type, b"", False),
        (Type, b"\2\2", False),
        (Field, b"\2\2", True),
        (Field, b"\0", False),
        (Field, b"\4\2\0", False),
    ],
)
@pytest.mark.parametrize("in_header", [False, True])
def test_a_schema_id_must_be_followed_by_the_indexes_of_the_handlers_class(cls, indexes, is_read, in_header):
    def handle(message: Message[cls]): ...

    harness, prefix, sent = Harness(handle, PROTOBUF), b"\0\0\0\0\7" + indexes, cls(name="order")
    if in_header:
        harness.send(sent, headers={"__value_schema_id": prefix})
    else:
        harness.send(prefix + sent.SerializeToString())
    # In a header, an id alone cannot be mistaken for a part of the message.
    is_read |= in_header and not indexes
    assert [call.value for call in harness.calls] == [sent] * is_read
    assert len(harness.dead_letters) == (not is_read)
