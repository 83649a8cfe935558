"""Payload formats: bytes in, the handler's annotated type out."""

from redrive.adapters.formats.catalog import Formats
from redrive.adapters.formats.codec import Codec, Decoder
from redrive.adapters.formats.json import to_json

__all__ = ["Codec", "Decoder", "Formats", "to_json"]
