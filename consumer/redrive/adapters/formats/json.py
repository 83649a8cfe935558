"""Implements the `json` format."""

import codecs
import json
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
import pydantic

from redrive.adapters.formats.annotations import (
    convert,
    decode_nested_model,
    needs_pydantic,
    require_structure,
)
from redrive.adapters.formats.codec import Codec, Decoder, unreadable
from redrive.adapters.formats.framing import split_id
from redrive.adapters.formats.typed_fields import (
    Expected,
    annotated_fields,
    float_or_decimal,
    prepare,
    types_in,
)
from redrive.core.model.record import Record
from redrive.core.util.exact_json import Number, dump_exact, float_or_number, parse_exact

# These turn every digit into 0, and whatever may come before a number into a colon. Searching the result for
# long numbers is several times quicker than a regular expression. The second also counts a point as a digit.
_INTEGER_SHAPES = bytes.maketrans(b"123456789 \t\r\n,[-+E", b"000000000::::::::e")
_DIGIT_SHAPES = _INTEGER_SHAPES.replace(b".", b"0")


def json_codec(annotation: Any) -> Codec:
    """Return a codec that decodes JSON to `annotation`. Raises TypeError for an unsupported type."""
    return Codec(
        _typed_decoder(annotation),
        _decoder(msgspec.json.Decoder(float_hook=float_or_number).decode, parse_json),
        lambda value, _: _encode(value, msgspec.Raw),
        json_text=lambda record: _without_prefix(record.value or b""),
        rewrite=_rewrite,
        shape=lambda: annotated_fields(annotation),
    )


def parse_json(data: bytes | str) -> Any:
    """Parse JSON to plain values, which `to_json` writes back with all their digits."""
    return json.loads(data, parse_float=float_or_number, parse_constant=Number)


def to_json(value: Any) -> bytes:
    """Encode a value as JSON.

    Times become ISO 8601, and bytes base64. Decimals, UUIDs, NaN and the infinities become strings.
    """
    return _encode(value, str)


def _encode(value: Any, write_constant: Callable[[str], Any]) -> bytes:
    data = msgspec.json.encode(value, enc_hook=_dump)
    if b"null" not in data:
        return data
    # msgspec writes NaN and the infinities as null.
    return msgspec.json.encode(_with_constants(value, write_constant), enc_hook=_dump)


def _with_constants(value: Any, write_constant: Callable[[str], Any]) -> Any:
    if isinstance(value, float):
        has_digits = value.has_digits if isinstance(value, Number) else math.isfinite(value)
        return value if has_digits else write_constant(json.dumps(value))
    if isinstance(value, dict):
        return {key: _with_constants(each, write_constant) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_constants(each, write_constant) for each in value]
    if value is None or isinstance(value, str | int | Decimal | msgspec.Raw):
        return value
    plain = msgspec.to_builtins(value, enc_hook=_dump)
    return _with_constants(plain, write_constant) if isinstance(plain, dict | list | tuple) else plain


def _dump(value: Any) -> Any:
    if isinstance(value, Number) and value.has_digits:
        return msgspec.Raw(value.text)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if not isinstance(value, pydantic.BaseModel):
        raise TypeError(f"A {type(value).__name__} cannot be written as JSON. Send a dict, or bytes.")
    dumped = value.model_dump(mode="json", by_alias=True)
    # pydantic writes asterisks for a secret, unless the model has a serializer that reveals it.
    if any(mask and mask in str(dumped) for mask in _secret_masks(value.model_dump())):
        raise TypeError(
            f"A {type(value).__name__} has a secret field, which would be written as asterisks. "
            "Exclude the field, or use its get_secret_value()."
        )
    return dumped


def _secret_masks(value: Any) -> Iterator[str]:
    if isinstance(value, pydantic.SecretStr | pydantic.SecretBytes):
        yield "*" * 10 if len(value) else ""
    elif isinstance(value, pydantic.Secret):
        yield str(value)
    elif isinstance(value, dict | list | tuple | set | frozenset | deque):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _secret_masks(each)


def _rewrite(value: Any, _topic: str, record: Record) -> bytes:
    """Keep the schema id, which the other readers of a topic need."""
    return split_prefix(record.value or b"")[0] + _encode(value, msgspec.Raw)


def split_prefix(data: bytes) -> tuple[bytes, bytes]:
    """Split a payload into its schema id, which may be empty, and its JSON."""
    text = _without_prefix(data)
    return data[: len(data) - len(text)], text


def _without_prefix(data: bytes) -> bytes:
    """Remove the schema id that Confluent's JSON Schema serializer writes first."""
    framed = split_id(data)
    # JSON in UTF-16 or UTF-32 may start with a zero byte too, but then every character has one.
    is_wide_text = framed and (b"\0" in framed[1] or (len(data) == 6 and data[1] >= ord("\t")))
    return framed[1] if framed and not is_wide_text else data


def _decoder(quick: Callable[[bytes], Any], careful: Callable[[bytes], Any] | None) -> Decoder:
    """Build a decoder. `careful` is slower, but also reads NaN, numbers of any size, and UTF-16."""

    def decode(record: Record) -> Any:
        if (data := record.value) is None:
            return None
        try:
            return quick(data)
        except Exception as first:
            try:
                return recover(data, first)
            except Exception as error:
                raise unreadable("json", record, error) from None

    def recover(data: bytes, error: Exception) -> Any:
        text = _without_prefix(data).removeprefix(codecs.BOM_UTF8)
        if len(text) < len(data):
            try:
                return quick(text)
            except Exception as second:
                error = second
        if careful is None or not isinstance(error, ValueError | msgspec.DecodeError):
            raise error
        try:
            return careful(text)
        except (json.JSONDecodeError, UnicodeError):
            raise error from None

    return decode


def _typed_decoder(annotation: Any) -> Decoder:
    uses_pydantic = needs_pydantic(annotation)
    if uses_pydantic:
        parse: Callable[[bytes], Any] = pydantic.TypeAdapter(annotation).validate_json
    else:
        require_structure(annotation)
        parse = msgspec.json.Decoder(annotation, dec_hook=decode_nested_model).decode
    expected, types = Expected(annotation), types_in(annotation)
    # Pydantic reads every number with a point as a float first, whatever the field's type.
    has_models = uses_pydantic or any(map(needs_pydantic, types))
    is_at_risk = bool(types & ({float, Decimal, int} if has_models else {float}))
    shapes = _DIGIT_SHAPES if has_models and types & {Decimal, int} else _INTEGER_SHAPES
    long_number = b"0" * 16 if shapes is _DIGIT_SHAPES else b":" + b"0" * 16

    def prepared(data: bytes) -> bytes:
        return dump_exact(prepare(parse_exact(data), expected, lambda _, record: record)).encode()

    def parse_exactly(data: bytes) -> Any:
        found = b":" + data.translate(shapes)
        if long_number in found or b"0e000" in found or b"0e:000" in found:
            with suppress(json.JSONDecodeError, UnicodeError):  # The parser has the better message.
                checked = prepared(data)
                data = checked if has_models else data
        return parse(data)

    def parse_slowly(data: bytes) -> Any:
        return convert(json.loads(prepared(data), parse_float=float_or_decimal), annotation)

    # Pydantic reads NaN itself, so a second try would only run the model's validators again.
    return _decoder(parse_exactly if is_at_risk else parse, None if uses_pydantic else parse_slowly)
