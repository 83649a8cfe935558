"""Reads and writes the schema id that Confluent's serializers put in a payload prefix or a header."""

from uuid import UUID

from redrive.core.model.record import Record, last_header

SchemaId = int | UUID

_OTHER_FRAMINGS = {
    (b"\x03\x00", b"\x03\x05"): "AWS Glue's framing",
    (bytes(5),): "Apicurio's framing with an 8-byte id",
    (b"\xc3\x01",): "Avro's single-object encoding",
    (b"Obj\x01",): "an Avro container file",
}


def framing_hint(record: Record) -> str:
    """For a payload that could not be read, return a sentence that names its framing if that is known."""
    found = [name for starts, name in _OTHER_FRAMINGS.items() if (record.value or b"").startswith(starts)]
    if any(name.startswith("apicurio.") for name, _ in record.headers):
        found = ["Apicurio's framing in headers"]
    if not found:
        return ""
    cure = "Have the producer use Confluent's framing, or read it yourself with the format bytes."
    return f". It looks like {found[0]}, which Redrive does not read. {cure}"


def unframe(record: Record, part: str = "value") -> tuple[SchemaId, bytes] | None:
    """Return the record's schema id and its encoded value, or None if the record has no schema id."""
    data = record.value or b""
    header = last_header(record.headers, f"__{part}_schema_id")
    if header is None:
        return split_id(data)
    found = split_id(header)
    return found and (found[0], data)


def split_id(data: bytes) -> tuple[SchemaId, bytes] | None:
    """Split `data` into a schema id and the remaining bytes. Returns None if it does not start with an id.

    An id is either a zero byte and a 4-byte number, or the byte 1 and a 16-byte GUID.
    """
    if len(data) >= 5 and data[0] == 0:
        # The registry's ids are signed. It answers a larger number with an error other than "unknown id",
        # which would look like an outage.
        number = int.from_bytes(data[1:5], signed=True)
        return (number, data[5:]) if number >= 0 else None
    if len(data) >= 17 and data[0] == 1:
        return UUID(bytes=data[1:17]), data[17:]
    return None


def prefix(number: int) -> bytes:
    """Return the payload prefix for a numeric schema id."""
    return b"\0" + number.to_bytes(4)
