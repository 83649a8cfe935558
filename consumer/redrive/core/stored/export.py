"""The lines of an export file."""

import json

import msgspec

from redrive.core.model.record import Record
from redrive.core.stored.lossless import Lossless, from_lossless, to_lossless


class _Line(msgspec.Struct):
    redrive: int
    key: Lossless
    value: Lossless
    headers: list[tuple[str, Lossless]]
    id: str = ""
    timestamp: int = 0


def encode_line(record: Record) -> str:
    """The record whole, with its header block. Only ASCII, so that no editor or terminal alters it."""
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
    """A record that knows only the topic of its place. Raises ValueError with what is wrong."""
    try:
        line = msgspec.json.decode(text, type=_Line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if line.redrive != 1:
        raise ValueError(f"its version is {line.redrive}, and this Redrive reads version 1")
    headers = [(name, from_lossless(value)) for name, value in line.headers]
    topic = line.id.partition(":")[0]
    return Record(topic, 0, 0, line.timestamp, from_lossless(line.key), from_lossless(line.value), headers)
