"""Payload formats: bytes in, the handler's annotated type out."""

import codecs
import json
from collections.abc import Callable
from typing import Any, get_args

import msgspec
import pydantic
from pydantic.dataclasses import is_pydantic_dataclass

from redrive.core.errors import DeserializationError
from redrive.core.record import Record

Decoder = Callable[[Record], Any]


def decoder(format: str, schema: Any = Any) -> Decoder:
    """Raises TypeError for a schema that the format cannot give."""
    parse = {"json": _json, "text": _text, "bytes": _bytes}[format](schema)

    def decode(record: Record) -> Any:
        if record.value is None:
            return None
        try:
            return parse(record.value)
        except Exception as error:
            # Without the cause, whose text may quote the payload.
            raise DeserializationError(f"Cannot read the payload as {format}: {_problem(error)}") from None

    return decode


def encode(format: str, value: Any) -> bytes | None:
    """Bytes go as they are, and `None` is a tombstone."""
    if value is None:
        return None
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if format != "json" and isinstance(value, str):
        return value.encode()
    return msgspec.json.encode(value, enc_hook=_dump)


def _dump(value: Any) -> Any:
    if not isinstance(value, pydantic.BaseModel):
        raise TypeError(f"A {type(value).__name__} cannot be written as JSON. Send a dict, or bytes.")
    return value.model_dump(mode="json", by_alias=True)


def _json(schema: Any) -> Callable[[bytes], Any]:
    return _json_by_pydantic(schema) if _needs_pydantic(schema) else _json_by_msgspec(schema)


def _json_by_pydantic(schema: Any) -> Callable[[bytes], Any]:
    validate = pydantic.TypeAdapter(schema).validate_json
    return lambda data: validate(data.removeprefix(codecs.BOM_UTF8))


def _json_by_msgspec(schema: Any) -> Callable[[bytes], Any]:
    # No payload would ever fit, so the whole topic would go to the DLQ.
    if schema is not object and isinstance(msgspec.inspect.type_info(schema), msgspec.inspect.CustomType):
        raise TypeError("it is not a dataclass, TypedDict, Struct or pydantic model")
    fast = msgspec.json.Decoder(schema, dec_hook=_custom).decode

    def parse(data: bytes) -> Any:
        try:
            return fast(data)
        except (ValueError, msgspec.DecodeError) as error:
            refusal = error
        # The standard library is slower, but takes a byte-order mark, NaN and numbers of any size.
        try:
            return msgspec.convert(json.loads(data), schema, dec_hook=_custom, str_keys=True)
        except json.JSONDecodeError:
            raise refusal from None

    return parse


def _text(schema: Any) -> Callable[[bytes], str]:
    _require(schema, str)
    return bytes.decode


def _bytes(schema: Any) -> Callable[[bytes], bytes]:
    _require(schema, bytes)
    return bytes


def _require(schema: Any, given: type) -> None:
    if schema not in (Any, object, given, given | None):
        raise TypeError(f"this format gives {given.__name__}")


def _needs_pydantic(schema: Any) -> bool:
    """msgspec would refuse a union of models, and skip the validators of a pydantic dataclass."""
    if _is_model(schema) or (isinstance(schema, type) and is_pydantic_dataclass(schema)):
        return True
    return any(map(_needs_pydantic, get_args(schema)))


def _is_model(schema: Any) -> bool:
    return isinstance(schema, type) and issubclass(schema, pydantic.BaseModel)


def _custom(schema: Any, value: Any) -> Any:
    if not _is_model(schema):
        return value
    try:
        return schema.model_validate(value)
    except pydantic.ValidationError as error:
        raise ValueError(_problem(error)) from None


def _problem(error: Exception) -> str:
    if isinstance(error, pydantic.ValidationError):
        return "; ".join(
            f"{'.'.join(map(str, found['loc'])) or '$'}: {found['msg']}" for found in error.errors()
        )
    if isinstance(error, RecursionError):
        return "it nests too deeply"
    return str(error)
