"""Implements the `protobuf` format, using the generated class that the handler is annotated with."""

from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any

from fastavro import schemaless_writer
from google.protobuf import descriptor_pool, json_format, message
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.empty_pb2 import Empty

from redrive.adapters.formats.codec import Codec, record_decoder
from redrive.adapters.formats.framing import split_id
from redrive.adapters.formats.shapes import Fields
from redrive.core.model.record import Record, last_header

_FREE_FORM = "google/protobuf/any.proto", "google/protobuf/struct.proto"


def protobuf_codec(cls: Any, write_message: Callable[[Any, str], bytes]) -> Codec:
    """Return a codec for a class that protoc generated. Raises TypeError if `cls` is any other type."""
    if not (isinstance(cls, type) and issubclass(cls, message.Message) and cls is not message.Message):
        raise TypeError("it is not a class that protoc generated")

    name, indexes = cls.DESCRIPTOR.full_name, _message_indexes(cls.DESCRIPTOR)
    types: Any = _KnownTypes()

    def parse(record: Record) -> Any:
        if (data := _without_prefix(record, indexes)) is None:
            raise ValueError(
                f"its schema id is not followed by the message indexes of {name}. "
                "Generate the class from the producer's whole .proto file"
            )
        try:
            return cls.FromString(data)
        except (message.DecodeError, UnicodeDecodeError):
            raise ValueError(f"it is not a {name}") from None

    def plain(record: Record) -> Any:
        # Protobuf omits a field that has its default value, but a selector must still be able to match it.
        parsed = parse(record)
        try:
            return json_format.MessageToDict(
                parsed,
                preserving_proto_field_name=True,
                always_print_fields_with_no_presence=True,
                descriptor_pool=types,
            )
        except (json_format.Error, message.DecodeError, ValueError):  # Their texts quote the value.
            raise ValueError("selectors cannot read it, as a field such as a Timestamp is invalid") from None

    def write(value: Any, topic: str) -> bytes:
        try:
            return write_message(
                json_format.ParseDict(value, cls()) if isinstance(value, dict) else value, topic
            )
        except json_format.ParseError as error:
            raise ValueError(str(error)) from None

    return Codec(
        record_decoder("protobuf", parse),
        record_decoder("protobuf", plain),
        write,
        shape=lambda: _fields(cls.DESCRIPTOR) or Fields({}, is_complete=False),
    )


def _message_indexes(descriptor: Any) -> tuple[bytes, ...]:
    """Return each way in which Confluent's serializers write the place of a message type in its file."""
    forms = []
    # Protoc makes a nested type for each map field. Serializers that work from the schema's text see none.
    for counts_maps in (True, False):
        path, current = list[int](), descriptor
        while parent := current.containing_type:
            names = [each.name for each in parent.nested_types if counts_maps or not _is_map(each)]
            path, current = [names.index(current.name), *path], parent
        file = FileDescriptorProto.FromString(current.file.serialized_pb)
        path.insert(0, [each.name for each in file.message_type].index(current.name))
        # The count and the indexes are zigzag varints. Avro writes an array so too, and adds a zero.
        schemaless_writer(data := BytesIO(), {"type": "array", "items": "long"}, path)
        forms.append(data.getvalue()[:-1])
    return (*forms, b"\0") if path == [0] else tuple(forms)


def _without_prefix(record: Record, indexes: tuple[bytes, ...]) -> bytes | None:
    """Return the message's bytes, or `None` if it has a schema id that these indexes do not follow."""
    data, header = record.value or b"", last_header(record.headers, "__value_schema_id")
    # No field has the number 0, so a message without a prefix never starts with the byte 0 or 1.
    if framed := split_id(data):
        return next((framed[1][len(each) :] for each in indexes if framed[1].startswith(each)), None)
    return None if (framed := split_id(header or b"")) and framed[1] not in (b"", *indexes) else data


def _is_map(descriptor: Any) -> bool:
    return bool(descriptor.GetOptions().map_entry)


def _fields(descriptor: Any) -> Fields | None:
    if descriptor is None or _is_map(descriptor) or descriptor.file.name in _FREE_FORM:
        return None
    members = {each.name: partial(_fields, each.message_type) for each in descriptor.fields}
    return Fields(dict(members), is_complete=True)


class _KnownTypes:
    """Looks up what an `Any` holds. A type that was not imported has no fields, so the rest can be read."""

    def FindMessageTypeByName(self, name: str) -> Any:
        try:
            return descriptor_pool.Default().FindMessageTypeByName(name)
        except KeyError:
            return Empty.DESCRIPTOR
