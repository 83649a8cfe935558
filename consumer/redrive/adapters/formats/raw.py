"""Text and bytes."""

from typing import Any

from redrive.adapters.formats.annotations import require
from redrive.adapters.formats.codec import Codec, decoder
from redrive.adapters.formats.json import to_json


def text_codec(annotation: Any) -> Codec:
    require(annotation, str)
    decode = decoder("text", bytes.decode)
    return Codec(decode, decode, _write)


def bytes_codec(annotation: Any) -> Codec:
    require(annotation, bytes)
    decode = decoder("bytes", bytes)
    return Codec(decode, decode, _write)


def _write(value: Any, _topic: str) -> bytes:
    return value.encode() if isinstance(value, str) else to_json(value)
