"""Decodes and encodes values with one Avro schema."""

import json
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import fastavro
from fastavro.read import SchemaResolutionError
from fastavro.schema import UnknownType
from fastavro.validation import ValidationError

from redrive.adapters.formats.avro.bounds import BoundsChecker
from redrive.adapters.formats.avro.values import fit


class AvroSchema:
    """A parsed Avro schema."""

    def __init__(self, text: str, references: Sequence[str] = ()) -> None:
        """Parse the schema `text`. Raises ValueError if it is invalid.

        `references` are the texts of the schemas that it refers to. Each must come after its own
        dependencies.
        """
        self.text = text
        self._named: dict[str, Any] = {}
        try:
            for each in (*references, text):
                parsed = fastavro.parse_schema(json.loads(each), self._named)
            self._parsed = fastavro.parse_schema(_inlined(parsed, self._named, set()))
            self._bounds = BoundsChecker(parsed, self._named)
            self._has_logical_default = _has_logical_default(self._named)
        except UnknownType as error:
            raise ValueError(f"the type {error} is not defined") from None
        except KeyError as error:
            raise ValueError(f"{error} is missing") from None
        except Exception as error:
            raise ValueError(str(error)) from None

    def read(self, data: bytes, reader: "AvroSchema | None" = None) -> Any:
        """Decode a payload that was written with this schema, and resolve it to `reader` if one is given.

        Raises ValueError for an invalid payload, or RecursionError for one that nests too deeply.
        """
        self._bounds.check(data)
        try:
            value = fastavro.schemaless_reader(
                BytesIO(data), self._parsed, reader._parsed if reader else None
            )
            return reader._apply_logical_types(value) if reader and reader._has_logical_default else value
        except SchemaResolutionError as error:
            raise ValueError(f"its schema does not fit the reader's ({str(error)[:300]})") from None
        except Exception as error:
            # Only the exception's type is reported, because its text may quote the payload.
            raise ValueError(f"a value is not valid for its type ({type(error).__name__})") from None

    def write(self, value: Any) -> bytes:
        """Encode a value. Raises ValueError or TypeError if it does not fit the schema."""
        out = BytesIO()
        try:
            fastavro.schemaless_writer(out, self._parsed, fit(value, self._parsed, self._named))
        except (ValidationError, ArithmeticError, RecursionError) as error:
            raise ValueError(str(error)) from None
        return out.getvalue()

    def _apply_logical_types(self, value: Any) -> Any:
        """Encode and decode the value again, to apply logical types to the defaults in it.

        fastavro fills in a default without its logical type, so a date would otherwise be an int.
        """
        out = BytesIO()
        fastavro.schemaless_writer(out, self._parsed, value)
        return fastavro.schemaless_reader(BytesIO(out.getvalue()), self._parsed, None)


def _has_logical_default(named: dict[str, Any]) -> bool:
    return any(
        "logicalType" in repr(_inlined(field["type"], named, set()))
        for schema in named.values()
        for field in schema.get("fields", ())
        if field.get("default") not in (None, [], {})
    )


def _inlined(schema: Any, named: dict[str, Any], seen: set[str]) -> Any:
    """Return the schema with each named type defined at its first use.

    fastavro cannot resolve a schema against a type that is defined in another schema.
    """
    if isinstance(schema, list):
        return [_inlined(each, named, seen) for each in schema]
    if isinstance(schema, str):
        return _inlined(named[schema], named, seen) if schema in named else schema
    definition = {key: value for key, value in schema.items() if not key.startswith("__")}
    if name := definition.get("name") if definition["type"] in ("record", "error", "enum", "fixed") else None:
        if name in seen:
            return name
        seen.add(name)
        definition["namespace"] = name.rpartition(".")[0]
    for key in definition.keys() & {"items", "values"}:
        definition[key] = _inlined(definition[key], named, seen)
    if "fields" in definition:
        definition["fields"] = [
            field | {"type": _inlined(field["type"], named, seen)} for field in definition["fields"]
        ]
    return definition
