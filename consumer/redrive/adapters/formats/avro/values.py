"""Converts objects, and JSON values in the form that `to_json` writes, to what an Avro schema expects."""

from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
import pydantic

_LOGICAL = {
    "date": date,
    "decimal": Decimal,
    "uuid": UUID,
    **{f"time-{unit}": time for unit in ("millis", "micros")},
    **{f"{local}timestamp-{unit}": datetime for local in ("", "local-") for unit in ("millis", "micros")},
}
_PRIMITIVE = {
    "null": None,
    "boolean": bool,
    "int": int,
    "long": int,
    "float": float,
    "double": float,
    "string": str,
    "enum": str,
    "bytes": bytes,
    "fixed": bytes,
    "array": list,
    "map": dict,
    "record": dict,
    "error": dict,
}
_BITS = {"int": 31, "long": 63}


def fit(value: Any, schema: Any, named: dict[str, Any]) -> Any:
    """Convert `value` to the types that fastavro needs for `schema`, and fill in defaults.

    `named` maps type names to their definitions. Raises ValueError, which names the field that does not fit,
    or TypeError for an object of an unsupported class.
    """
    kept = (bytes, date, datetime, time, Decimal, UUID)
    return _fit(msgspec.to_builtins(value, builtin_types=kept, enc_hook=_dump_model), schema, named, "$")


def _dump_model(value: Any) -> Any:
    if not isinstance(value, pydantic.BaseModel):
        raise TypeError(f"A {type(value).__name__} cannot be written as Avro. Send a dict, or bytes.")
    return value.model_dump(by_alias=True)


def _fit(value: Any, schema: Any, named: dict[str, Any], path: str) -> Any:
    if isinstance(schema, list):
        return _fit_union(value, schema, named, path)
    if isinstance(schema, str):
        schema = named.get(schema) or {"type": schema}
    value = _convert_type(value, schema, path)
    match schema["type"]:
        case "record" | "error":
            return _fit_record(value, schema["fields"], named, path)
        case "array":
            return [_fit(each, schema["items"], named, f"{path}[{at}]") for at, each in enumerate(value)]
        case "map":
            return {key: _fit(each, schema["values"], named, f"{path}.{key}") for key, each in value.items()}
        case "enum" if value not in schema["symbols"]:
            raise ValueError(f"{path} is not one of {', '.join(schema['symbols'])}")
        case "int" | "long" as kind if isinstance(value, int) and value >> _BITS[kind] not in (0, -1):
            raise ValueError(f"{path} is out of range for {kind}")
    return value


def _convert_type(value: Any, schema: Any, path: str) -> Any:
    kind, logical = schema["type"], schema.get("logicalType")
    if logical not in _LOGICAL or (kind in _BITS and isinstance(value, int)):
        logical = None
    try:
        return msgspec.convert(value, _LOGICAL[logical] if logical else _PRIMITIVE[kind])
    except msgspec.ValidationError:
        raise ValueError(f"{path} is not of the type {logical or kind}") from None


def _fit_union(value: Any, branches: list[Any], named: dict[str, Any], path: str) -> Any:
    last_error = ValueError(f"{path} must be null")
    for branch in branches:
        try:
            return _fit(value, branch, named, path)
        except ValueError as error:
            last_error = last_error if branch == "null" else error
    raise last_error


def _fit_record(value: dict[str, Any], fields: list[Any], named: dict[str, Any], path: str) -> dict[str, Any]:
    # fastavro would silently drop a misspelt field, and write the default in its place.
    if unknown := value.keys() - {field["name"] for field in fields}:
        raise ValueError(f"{path}.{min(unknown)} is not in the schema")
    fitted = {}
    for field in fields:
        name = field["name"]
        if name in value:
            fitted[name] = _fit(value[name], field["type"], named, f"{path}.{name}")
        elif "default" in field:
            fitted[name] = _convert_default(field["default"], field["type"], named)
        else:
            raise ValueError(f"{path}.{name} is missing")
    return fitted


def _convert_default(value: Any, schema: Any, named: dict[str, Any]) -> Any:
    """Convert a field's default to the form that fastavro's writer expects.

    A schema writes a bytes default as a string with one character for each byte.
    """
    if isinstance(schema, list):
        return (
            None if value is None else _convert_default(value, next(s for s in schema if s != "null"), named)
        )
    if isinstance(schema, str):
        schema = named.get(schema) or {"type": schema}
    match schema["type"]:
        case "bytes" | "fixed" if isinstance(value, str):
            return value.encode("latin-1")
        case "array" if isinstance(value, list):
            return [_convert_default(each, schema["items"], named) for each in value]
        case "map" if isinstance(value, dict):
            return {key: _convert_default(each, schema["values"], named) for key, each in value.items()}
        case "record" if isinstance(value, dict):
            return {
                field["name"]: _convert_default(
                    value.get(field["name"], field.get("default")), field["type"], named
                )
                for field in schema["fields"]
            }
    return value
