"""JSON."""

import codecs
import json
from collections.abc import Callable
from typing import Any

import msgspec
import pydantic

from redrive.adapters.formats.annotations import custom, needs_pydantic, require_structure
from redrive.adapters.formats.codec import Codec, decoder


def json_codec(annotation: Any) -> Codec:
    parse = _by_pydantic(annotation) if needs_pydantic(annotation) else _by_msgspec(annotation)
    return Codec(decoder("json", parse), decoder("json", _by_msgspec(Any)), lambda value, _: to_json(value))


def to_json(value: Any) -> bytes:
    """Times become ISO 8601, decimals and UUIDs strings, and bytes base64."""
    return msgspec.json.encode(value, enc_hook=_dump)


def _dump(value: Any) -> Any:
    if not isinstance(value, pydantic.BaseModel):
        raise TypeError(f"A {type(value).__name__} cannot be written as JSON. Send a dict, or bytes.")
    return value.model_dump(mode="json", by_alias=True)


def _by_pydantic(annotation: Any) -> Callable[[bytes], Any]:
    validate = pydantic.TypeAdapter(annotation).validate_json
    return lambda data: validate(data.removeprefix(codecs.BOM_UTF8))


def _by_msgspec(annotation: Any) -> Callable[[bytes], Any]:
    require_structure(annotation)
    fast = msgspec.json.Decoder(annotation, dec_hook=custom).decode

    def parse(data: bytes) -> Any:
        try:
            return fast(data)
        except (ValueError, msgspec.DecodeError) as error:
            refusal = error
        # The standard library is slower, but takes a byte-order mark, NaN and numbers of any size.
        try:
            return msgspec.convert(json.loads(data), annotation, dec_hook=custom, str_keys=True)
        except json.JSONDecodeError:
            raise refusal from None

    return parse
