"""Checks the sizes that an Avro payload claims, before anything is allocated for them.

fastavro believes them: a few bytes can have it build 2^40 nulls, skip for hours, or overflow the C stack.
"""

from collections.abc import Callable
from typing import Any

from redrive.adapters.formats.framing import read_long

_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8}
# Items can be zero bytes wide, so the payload's length alone does not bound them.
_SPARE_ITEMS = 100_000
# Converting a decimal takes quadratic time.
_LONGEST_DECIMAL = 1024
_CUT_SHORT = "it claims more bytes than it has"


class _Walk:
    __slots__ = ("data", "items")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.items = len(data) + _SPARE_ITEMS


# Takes the place where a value starts, and gives the place where it ends.
_Skip = Callable[[_Walk, int], int]


class Bounds:
    def __init__(self, schema: Any, named: dict[str, Any]) -> None:
        self._named = named
        self._records: dict[str, _Skip] = {}
        self._skip = self._compile(schema)

    def check(self, data: bytes) -> None:
        """Raises ValueError or RecursionError unless `data` is exactly one value."""
        try:
            end = self._skip(_Walk(data), 0)
        except IndexError:
            raise ValueError(_CUT_SHORT) from None
        if end > len(data):
            raise ValueError(_CUT_SHORT)
        if end < len(data):
            raise ValueError("bytes are left over after the value, so another schema wrote it")

    def _compile(self, schema: Any) -> _Skip:
        if isinstance(schema, list):
            return _choice([self._compile(each) for each in schema])
        if isinstance(schema, str):
            schema = self._named.get(schema) or {"type": schema}
        match schema["type"]:
            case "record" | "error":
                return self._records.get(schema["name"]) or self._record(schema)
            case "array":
                return _blocks(self._compile(schema["items"]))
            case "map":
                return _blocks(_sequence([_sized, self._compile(schema["values"])]))
            case "enum":
                return _choice([_fixed(0)] * len(schema["symbols"]))
            case "string" | "bytes":
                return _decimal if schema.get("logicalType") == "decimal" else _sized
            case "int" | "long":
                return _number
            case kind:
                return _fixed(schema["size"] if kind == "fixed" else _WIDTHS[kind])

    def _record(self, schema: Any) -> _Skip:
        # Known by name before its fields are compiled, because they may refer to it.
        fields: list[_Skip] = []
        skip = self._records[schema["name"]] = _sequence(fields)
        fields.extend(self._compile(field["type"]) for field in schema["fields"])
        return skip


def _number(walk: _Walk, at: int) -> int:
    return read_long(walk.data, at)[1]


def _sized(walk: _Walk, at: int) -> int:
    size, at = read_long(walk.data, at)
    if size < 0:
        raise ValueError("it claims a negative length")
    return at + size


def _decimal(walk: _Walk, at: int) -> int:
    end = _sized(walk, at)
    if end - at > _LONGEST_DECIMAL:
        raise ValueError("a decimal is too long")
    return end


def _fixed(width: int) -> _Skip:
    return lambda _, at: at + width


def _sequence(parts: list[_Skip]) -> _Skip:
    def skip(walk: _Walk, at: int) -> int:
        for part in parts:
            at = part(walk, at)
        return at

    return skip


def _choice(branches: list[_Skip]) -> _Skip:
    def skip(walk: _Walk, at: int) -> int:
        index, at = read_long(walk.data, at)
        if not 0 <= index < len(branches):
            raise ValueError("a union or an enum has no such member")
        return branches[index](walk, at)

    return skip


def _blocks(item: _Skip) -> _Skip:
    def skip(walk: _Walk, at: int) -> int:
        while True:
            count, at = read_long(walk.data, at)
            if count == 0:
                return at
            if count < 0:  # the block's size in bytes follows
                count, at = -count, _number(walk, at)
            walk.items -= count
            if walk.items < 0:
                raise ValueError("it claims more items than it can hold")
            for _ in range(count):
                at = item(walk, at)

    return skip
