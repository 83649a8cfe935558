"""Implements the `text` and `bytes` formats."""

from typing import Any

from redrive.adapters.formats.annotations import require_type
from redrive.adapters.formats.codec import Codec, decoder
from redrive.adapters.formats.json import to_json


def text_codec(annotation: Any) -> Codec:
    """Return a codec that decodes payloads as UTF-8. Raises TypeError unless `annotation` accepts str."""
    require_type(annotation, str)
    decode = decoder("text", bytes.decode)
    return Codec(decode, decode, _write)


def bytes_codec(annotation: Any) -> Codec:
    """Return a codec that leaves payloads as they are. Raises TypeError unless `annotation` accepts bytes."""
    require_type(annotation, bytes)
    decode = decoder("bytes", bytes)
    return Codec(decode, decode, _write)


def _write(value: Any, _topic: str) -> bytes:
    return value.encode() if isinstance(value, str) else to_json(value)
