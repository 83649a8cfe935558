"""This package decodes payloads into the type that a handler is annotated with, and encodes values."""

from redrive.adapters.formats.catalog import Formats
from redrive.adapters.formats.codec import Codec, Decoder
from redrive.adapters.formats.json import to_json

__all__ = ["Codec", "Decoder", "Formats", "to_json"]
