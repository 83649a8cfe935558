"""Has fastavro turn bytes into raw values, and raw values into bytes.

Given a user's schema, fastavro forgets a union's branch, refuses defaults and timestamps that Java accepts,
and trusts a payload's counts. So it gets a derived schema, which has the same bytes on the wire.

A raw value has no logical types. A string is its bytes, an enum is its symbol's number, and a union's value
is what `boxed` returns.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, cached_property, partial
from io import BytesIO
from itertools import count
from typing import Any

import fastavro

from redrive.adapters.formats.avro.types import Type

# An item such as null takes zero bytes, so a payload may hold this many more items than it has bytes.
_MAX_EXTRA_ITEMS = 100_000
# Each nested value takes about 3 KB of the C stack, and a thread may have only 1 MiB.
_MAX_DEPTH = 200
_NUMBERS = count()
_NESTING_KINDS = {"record", "union", "array", "map"}
_RAW_KINDS = {"string": "bytes", "enum": "long"}
NO_SUCH_INDEX = "names a branch or a symbol that its type does not have"
_TOO_MANY_ITEMS = "claims more items than the payload can hold"
_PROBLEMS = {
    EOFError: "claims more bytes than the payload has",
    IndexError: NO_SUCH_INDEX,
    UnicodeDecodeError: "has a key that is not UTF-8",
}


class Wire:
    """Reads and writes the raw values of one type."""

    def __init__(self, type: Type) -> None:
        self._type = type

    def read(self, data: bytes) -> Any:
        """Raises a ValueError that names the field and never quotes a value, or RecursionError."""
        try:
            return _Reading(data).run(self._checked)
        except (EOFError, IndexError, ValueError, RecursionError):
            # Tracing is slow, so it is only for a payload that is invalid, or too deep for one fastavro call.
            reading = _Reading(data)
        try:
            return reading.run(self._traced(self._type))
        except (EOFError, IndexError, ValueError) as error:
            raise ValueError(f"{'.'.join(reading.path)} {_problem(error)}") from None

    def write(self, raw: Any) -> bytes:
        stream = BytesIO()
        fastavro.schemaless_writer(stream, self._unchecked, {"value": raw})
        return stream.getvalue()

    @cached_property
    def _unchecked(self) -> Any:
        return _Deriver(checks=False).root(self._type)

    @cached_property
    def _checked(self) -> Any:
        return _Deriver().root(self._type)

    @cached_property
    def _traced(self) -> Callable[[Type], Any]:
        return cache(lambda type: _Deriver(traced=self._traced).root(type))


def _problem(error: Exception) -> str:
    # fastavro has a higher limit on items of no bytes. Its advice to raise that limit would not help here.
    if "FASTAVRO_MAX_ZERO_BYTE_ITEMS" in str(error):
        return _TOO_MANY_ITEMS
    return _PROBLEMS.get(type(error), str(error))


def box_name(union: Type, branch: Type) -> str:
    """Return the derived name by which fastavro tells a branch. It tells only the names of records.

    So any other branch is put in a box, which is a record of one field and adds no bytes.
    """
    return f"Record{id(branch)}" if branch.kind == "record" else f"Box{id(union)}_{id(branch)}"


def boxed(union: Type, branch: Type, raw: Any) -> tuple[str, Any]:
    """Return a union's raw value."""
    return box_name(union, branch), raw if branch.kind == "record" else {"value": raw}


class _Reading:
    """The state of reading one payload. fastavro calls the checks through the hooks below."""

    def __init__(self, data: bytes) -> None:
        self._data, self.stream = data, BytesIO(data)
        self._items_left = len(data) + _MAX_EXTRA_ITEMS
        self.path = ["$"]
        self.depth = 0

    def run(self, schema: Any) -> Any:
        token = _READING.set(self)
        try:
            root: Any = fastavro.schemaless_reader(self.stream, schema, return_record_name=True)
        finally:
            _READING.reset(token)
        if self.stream.tell() < len(self._data):
            raise ValueError("has bytes left over after the value, so another schema wrote it")
        return root["value"]

    def enter(self, field: str) -> None:
        self.path.append(field)

    def leave(self) -> None:
        self.path.pop()

    def refuse_negative_index(self) -> None:
        # fastavro would count a negative index from the last branch. The next byte's lowest bit is the sign.
        at = self.stream.tell()
        if at < len(self._data) and self._data[at] & 1:
            raise IndexError

    def count_item(self) -> None:
        self._items_left -= 1
        if self._items_left < 0:
            raise ValueError(_TOO_MANY_ITEMS)


_READING = ContextVar[_Reading]("avro_reading")
_Check = Callable[[_Reading], object]


def _run_check(_null: None, schema: Any, _reader: Any) -> None:
    schema["check"](_READING.get())


def _read_nested(_null: None, schema: Any, _reader: Any) -> Any:
    reading = _READING.get()
    if reading.depth == _MAX_DEPTH:
        raise RecursionError
    reading.depth += 1
    root: Any = fastavro.schemaless_reader(reading.stream, schema["derive"](), return_record_name=True)
    reading.depth -= 1
    return root["value"]


# These logical types are Redrive's own, so an application's use of fastavro is not affected.
fastavro.read.LOGICAL_READERS["null-redrive-check"] = _run_check
fastavro.read.LOGICAL_READERS["null-redrive-nested"] = _read_nested
fastavro.read.LOGICAL_READERS["record-redrive-item"] = lambda record, _, __: record["value"]


class _Deriver:
    """Derives a schema. A check is a field of the type null, which adds no bytes but calls a hook.

    A traced schema notes the field that is being read. It also reads each nested value in a new fastavro
    call, because one call reads only 65 levels of a recursive record. `traced` gives that call's schema.
    """

    def __init__(self, *, checks: bool = True, traced: Callable[[Type], Any] | None = None) -> None:
        self._checks, self._traced = checks, traced
        self._defined: set[Type] = set()

    def root(self, type: Type) -> Any:
        # fastavro parses a schema again for each payload, unless it is a record.
        return fastavro.parse_schema(_record("Root", self._inline_fields("value", type)))

    def _derive(self, type: Type) -> Any:
        match type.kind:
            case "record":
                return self._derive_record(type)
            case "union":
                return [
                    self._derive(each)
                    if each.kind == "record"
                    else _record(box_name(type, each), self._fields("value", each))
                    for each in type.members
                ]
            case "array":
                return {"type": "array", "items": self._derive_item(type.members[0])}
            case "map":
                return {"type": "map", "values": self._derive_item(type.members[0])}
            case "fixed":
                return {"type": "fixed", "name": _new_name(), "size": type.definition["size"]}
        return _RAW_KINDS.get(type.kind, type.kind)

    def _derive_record(self, type: Type) -> Any:
        name = box_name(type, type)
        if type in self._defined:
            return name
        self._defined.add(type)
        fields = []
        for each in type.fields:
            own = self._fields(each.name, each.type)
            if self._traced:
                own = [_check(partial(_Reading.enter, field=each.name)), *own, _check(_Reading.leave)]
            fields += own
        return _record(name, fields)

    def _derive_item(self, type: Type) -> Any:
        """An item that needs a check is put in a record with it. The record's hook takes it out again."""
        fields = self._fields("value", type)
        if self._checks and _may_take_no_bytes(type):
            fields.append(_check(_Reading.count_item))
        if len(fields) == 1:
            return fields[0]["type"]
        return _record(_new_name(), fields) | {"logicalType": "redrive-item"}

    def _fields(self, name: str, type: Type) -> list[dict[str, Any]]:
        if self._traced and type.kind in _NESTING_KINDS:
            nested = {"type": "null", "logicalType": "redrive-nested", "derive": partial(self._traced, type)}
            return [{"name": name, "type": nested}]
        return self._inline_fields(name, type)

    def _inline_fields(self, name: str, type: Type) -> list[dict[str, Any]]:
        checks = [_check(_Reading.refuse_negative_index)] if self._checks and type.kind == "union" else []
        return [*checks, {"name": name, "type": self._derive(type)}]


def _record(name: str, fields: list[dict[str, Any]]) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": fields}


def _new_name() -> str:
    return f"redrive_{next(_NUMBERS)}"


def _check(check: _Check) -> dict[str, Any]:
    return {"name": _new_name(), "type": {"type": "null", "logicalType": "redrive-check", "check": check}}


def _may_take_no_bytes(type: Type) -> bool:
    parts = [each.type for each in type.fields] if type.kind == "record" else [type]
    return all(each.kind in ("null", "record", "fixed") for each in parts)
