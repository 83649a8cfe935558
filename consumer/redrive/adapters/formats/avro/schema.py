"""One Avro schema, which reads and writes values."""

import json
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import fastavro
from fastavro.read import SchemaResolutionError
from fastavro.schema import UnknownType
from fastavro.validation import ValidationError

from redrive.adapters.formats.avro.bounds import Bounds
from redrive.adapters.formats.avro.values import fit


class AvroSchema:
    def __init__(self, text: str, references: Sequence[str] = ()) -> None:
        """Each of `references` comes after those that it needs. Raises ValueError for a bad schema."""
        self.text = text
        self._named: dict[str, Any] = {}
        try:
            for each in (*references, text):
                parsed = fastavro.parse_schema(json.loads(each), self._named)
            self._parsed = fastavro.parse_schema(_inlined(parsed, self._named, set()))
            self._bounds = Bounds(parsed, self._named)
            self._has_logical_default = _has_logical_default(self._named)
        except UnknownType as error:
            raise ValueError(f"the type {error} is not defined") from None
        except KeyError as error:
            raise ValueError(f"{error} is missing") from None
        except Exception as error:
            raise ValueError(str(error)) from None

    def read(self, data: bytes, reader: "AvroSchema | None" = None) -> Any:
        self._bounds.check(data)
        try:
            value = fastavro.schemaless_reader(
                BytesIO(data), self._parsed, reader._parsed if reader else None
            )
            return reader._reread(value) if reader and reader._has_logical_default else value
        except SchemaResolutionError as error:
            raise ValueError(f"its schema does not fit the reader's ({str(error)[:300]})") from None
        except Exception as error:
            # Only the kind, because the text may quote the payload.
            raise ValueError(f"a value is not valid for its type ({type(error).__name__})") from None

    def write(self, value: Any) -> bytes:
        out = BytesIO()
        try:
            fastavro.schemaless_writer(out, self._parsed, fit(value, self._parsed, self._named))
        except (ValidationError, ArithmeticError, RecursionError) as error:
            raise ValueError(str(error)) from None
        return out.getvalue()

    def _reread(self, value: Any) -> Any:
        """fastavro fills in a default without its logical type, so a date would be an int."""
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
    """Defines each type where it is first used: fastavro cannot resolve against one defined elsewhere."""
    if isinstance(schema, list):
        return [_inlined(each, named, seen) for each in schema]
    if isinstance(schema, str):
        return _inlined(named[schema], named, seen) if schema in named else schema
    own = {key: value for key, value in schema.items() if not key.startswith("__")}
    if name := own.get("name") if own["type"] in ("record", "error", "enum", "fixed") else None:
        if name in seen:
            return name
        seen.add(name)
        own["namespace"] = name.rpartition(".")[0]
    for key in own.keys() & {"items", "values"}:
        own[key] = _inlined(own[key], named, seen)
    if "fields" in own:
        own["fields"] = [field | {"type": _inlined(field["type"], named, seen)} for field in own["fields"]]
    return own
