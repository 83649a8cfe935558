"""Implements the `protobuf` format, using the generated class that the handler is annotated with."""

from io import BytesIO
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from fastavro import schemaless_reader

from redrive.adapters.formats.codec import Codec, decoder
from redrive.adapters.formats.framing import split_id


def protobuf_codec(annotation: Any) -> Codec:
    """Return a codec for a class that protoc generated. Without a class, payloads stay bytes.

    Raises TypeError if `annotation` is any other type.
    """
    cls = _without_none(annotation)
    if cls in (Any, object, bytes):
        raw = decoder("protobuf", bytes)
        return Codec(raw, raw, _write)

    from google.protobuf import json_format, message

    if not (isinstance(cls, type) and issubclass(cls, message.Message) and cls is not message.Message):
        raise TypeError("it is not a class that protoc generated")

    def parse(data: bytes) -> Any:
        try:
            return cls.FromString(_strip_prefix(data))
        except (message.DecodeError, EOFError, UnicodeDecodeError):
            raise ValueError(f"it is not a {cls.DESCRIPTOR.full_name}") from None

    def plain(data: bytes) -> Any:
        # Protobuf omits a field that has its default value, but a selector must still be able to match it.
        return json_format.MessageToDict(
            parse(data), preserving_proto_field_name=True, always_print_fields_with_no_presence=True
        )

    def write(value: Any, topic: str) -> bytes:
        try:
            return _write(json_format.ParseDict(value, cls()) if isinstance(value, dict) else value, topic)
        except json_format.ParseError as error:
            raise ValueError(str(error)) from None

    return Codec(decoder("protobuf", parse), decoder("protobuf", plain), write)


def _without_none(annotation: Any) -> Any:
    members = [each for each in get_args(annotation) if each is not NoneType]
    return members[0] if get_origin(annotation) in (Union, UnionType) and len(members) == 1 else annotation


def _strip_prefix(data: bytes) -> bytes:
    """Remove Confluent's prefix, which is a schema id and a list of message indexes, if there is one."""
    # No field has the number 0, so a message without a prefix never starts with the byte 0 or 1.
    framed = split_id(data)
    if framed is None:
        return data
    # The count and the indexes are zigzag varints, which is how Avro writes a long.
    rest = BytesIO(framed[1])
    indexes: Any = schemaless_reader(rest, "long")
    if indexes < 0:
        raise ValueError("its registry prefix is damaged")
    for _ in range(indexes):
        schemaless_reader(rest, "long")
    return rest.read()


def _write(value: Any, _topic: str) -> bytes:
    if not hasattr(value, "SerializeToString"):
        raise TypeError(f"A {type(value).__name__} cannot be written as Protobuf. Send a message, or bytes.")
    return bytes(value.SerializeToString())
