"""How Confluent's serializers name a payload's schema."""

from uuid import UUID

from redrive.core.model.record import Record, last_header

SchemaId = int | UUID

_HEADER = "__value_schema_id"


def unframe(record: Record) -> tuple[SchemaId, bytes] | None:
    """The id and the encoded value, or None if the record names no schema."""
    data = record.value or b""
    header = last_header(record.headers, _HEADER)
    if header is None:
        return split_id(data)
    found = split_id(header)
    return found and (found[0], data)


def split_id(data: bytes) -> tuple[SchemaId, bytes] | None:
    if len(data) >= 5 and data[0] == 0:
        # Signed, as in the registry, which answers a larger number with an error that is not "unknown id".
        number = int.from_bytes(data[1:5], signed=True)
        return (number, data[5:]) if number >= 0 else None
    if len(data) >= 17 and data[0] == 1:
        return UUID(bytes=data[1:17]), data[17:]
    return None


def prefix(number: int) -> bytes:
    return b"\0" + number.to_bytes(4)


def read_long(data: bytes, at: int) -> tuple[int, int]:
    """A zigzag varint, and where it ends. Raises IndexError if it is cut short."""
    byte = data[at]
    value, shift = byte & 0x7F, 7
    while byte & 0x80:
        if shift > 63:
            raise ValueError("a number is longer than 64 bits")
        at += 1
        byte = data[at]
        value |= (byte & 0x7F) << shift
        shift += 7
    if value >> 64:
        raise ValueError("a number is longer than 64 bits")
    return (value >> 1) ^ -(value & 1), at + 1
