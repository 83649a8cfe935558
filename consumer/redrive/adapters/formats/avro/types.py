"""Parses an Avro schema into a graph of types, as leniently as Java's library does."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from redrive.adapters.formats.avro.logical import Logical, logical_type

_PRIMITIVES = {"null", "boolean", "int", "long", "float", "double", "bytes", "string"}
NAMED = {"record", "enum", "fixed"}
FLOATS = {"float", "double"}


@dataclass(eq=False)
class Field:
    """A field of a record. `definition` has its default, which is checked only when it is used."""

    name: str
    type: "Type"
    definition: dict[str, Any]


@dataclass(eq=False, repr=False)
class Type:
    """One Avro type. A recursive record refers to its own `Type`."""

    kind: str
    name: str
    """The full name of a record, an enum or a fixed. For other types it is the kind."""
    definition: dict[str, Any] = field(default_factory=dict)
    members: list["Type"] = field(default_factory=list)
    """The branches of a union, or the one type of an array's items or a map's values."""
    fields: list[Field] = field(default_factory=list)
    logical: Logical | None = None

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def answers_to(self, name: str) -> bool:
        """Whether this is the type's name or one of its aliases, whatever the namespace."""
        known = [self.name, *self.definition.get("aliases", ())]
        return name.rpartition(".")[2] in [str(each).rpartition(".")[2] for each in known]


def parse_schema(texts: Iterable[str]) -> Type:
    """Return the type of the last text, which may use the names of the others. Raises ValueError."""
    parser = _Parser()
    try:
        *_, root = (parser.parse(json.loads(text), "") for text in texts)
    except KeyError as error:
        raise ValueError(f"{error} is missing") from None
    except (TypeError, AttributeError, RecursionError):
        raise ValueError("a part of it has the wrong form") from None
    for each in parser.named.values():
        if not each.kind:
            raise ValueError(f"the type {each.name} is not defined")
    return root


class _Parser:
    def __init__(self) -> None:
        self.named: dict[str, Type] = {}

    def parse(self, schema: Any, namespace: str) -> Type:
        if isinstance(schema, list):
            return Type("union", "union", members=[self.parse(each, namespace) for each in schema])
        if isinstance(schema, str):
            return Type(schema, schema) if schema in _PRIMITIVES else self._reference(schema, namespace)
        kind = schema["type"]
        if kind in ("record", "error", "enum", "fixed"):
            return self._define(schema, namespace)
        if kind in ("array", "map"):
            member = self.parse(schema["items" if kind == "array" else "values"], namespace)
            return Type(kind, kind, members=[member])
        if isinstance(kind, str) and kind in _PRIMITIVES:
            return Type(kind, kind, schema, logical=logical_type(schema))
        return self.parse(kind, namespace)

    def _reference(self, name: str, namespace: str) -> Type:
        full = _full_name(name, namespace)
        # A name may be used before its definition, which then fills in this empty type.
        return self.named.get(full) or self.named.get(name) or self.named.setdefault(full, Type("", full))

    def _define(self, schema: dict[str, Any], namespace: str) -> Type:
        name = _full_name(schema["name"], schema.get("namespace", namespace) or "")
        defined = self.named.setdefault(name, Type("", name))
        defined.kind = "record" if schema["type"] == "error" else schema["type"]
        defined.definition, defined.logical = schema, logical_type(schema)
        if defined.kind == "record":
            inner = name.rpartition(".")[0]
            defined.fields = [
                Field(each["name"], self.parse(each["type"], inner), each) for each in schema["fields"]
            ]
        elif defined.kind == "enum" and not all(isinstance(each, str) for each in schema["symbols"]):
            raise ValueError(f"the symbols of {name} are not all text")
        elif defined.kind == "fixed" and (type(schema["size"]) is not int or schema["size"] < 0):
            raise ValueError(f"the size of {name} is not a number of bytes")
        return defined


def _full_name(name: str, namespace: str) -> str:
    return (name if "." in name else f"{namespace}.{name}").removeprefix(".")
