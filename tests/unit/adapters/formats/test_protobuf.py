import pytest
from google.protobuf.type_pb2 import Field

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
