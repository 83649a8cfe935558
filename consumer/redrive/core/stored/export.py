"""Encodes and decodes the JSON lines of an export file."""

import json

import msgspec

from redrive.core.model.record import Record, make_record
from redrive.core.stored.lossless import Lossless, from_lossless, to_lossless


class _Line(msgspec.Struct):
    """The JSON form of an exported record. `redrive` is the format's version."""

    redrive: int
    key: Lossless
    value: Lossless
    headers: list[tuple[str, Lossless]]
    id: str = ""
    timestamp: int = 0


def encode_line(record: Record) -> str:
    """Encode a whole record, including its header block, as one line of JSON.

    The line is pure ASCII, so that no editor or terminal alters it.
    """
    line = {
        "redrive": 1,
        "id": str(record.location),
        "timestamp": record.timestamp,
        "key": to_lossless(record.key),
        "value": to_lossless(record.value),
        "headers": [[name, to_lossless(value)] for name, value in record.headers],
    }
    return json.dumps(line, separators=(",", ":")).replace("\x7f", "\\u007f")


def decode_line(text: str) -> Record:
    """Decode one line. The record keeps the topic from its id, and gets partition and offset 0.

    Raises:
        ValueError: The line is invalid. The text says what is wrong.
    """
    try:
        line = msgspec.json.decode(text, type=_Line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if line.redrive != 1:
        raise ValueError(f"its version is {line.redrive}, and this Redrive reads version 1")
    headers = [(name, from_lossless(value)) for name, value in line.headers]
    topic = line.id.partition(":")[0]
    return make_record(
        topic, 0, 0, line.timestamp, from_lossless(line.key), from_lossless(line.value), headers
    )
