"""Checks the lengths and counts in an Avro payload before fastavro allocates anything for them.

fastavro trusts these numbers. A payload of a few bytes can make it build 2^40 nulls, skip data for hours, or
overflow the C stack.
"""

from collections.abc import Callable
from typing import Any

from redrive.adapters.formats.framing import read_long

_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8}
# An item such as null takes zero bytes, so a payload may hold this many more items than it has bytes.
_MAX_EXTRA_ITEMS = 100_000
# The length of a decimal is limited because converting one takes quadratic time.
_MAX_DECIMAL_BYTES = 1024
_TRUNCATED = "it claims more bytes than it has"


class _Payload:
    """The payload that is being checked, and how many more array or map items it may hold."""

    __slots__ = ("data", "items_left")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.items_left = len(data) + _MAX_EXTRA_ITEMS


# A skip function takes the index at which a value starts, and returns the index after the value.
_Skip = Callable[[_Payload, int], int]


class BoundsChecker:
    """Checks payloads against one parsed schema. `named` maps type names to their definitions."""

    def __init__(self, schema: Any, named: dict[str, Any]) -> None:
        self._named = named
        self._records: dict[str, _Skip] = {}
        self._skip = self._compile(schema)

    def check(self, data: bytes) -> None:
        """Raise ValueError or RecursionError unless `data` holds exactly one value of the schema."""
        try:
            end = self._skip(_Payload(data), 0)
        except IndexError:
            raise ValueError(_TRUNCATED) from None
        if end > len(data):
            raise ValueError(_TRUNCATED)
        if end < len(data):
            raise ValueError("bytes are left over after the value, so another schema wrote it")

    def _compile(self, schema: Any) -> _Skip:
        """Build the function that skips one value of `schema`."""
        if isinstance(schema, list):
            return _choice([self._compile(each) for each in schema])
        if isinstance(schema, str):
            schema = self._named.get(schema) or {"type": schema}
        match schema["type"]:
            case "record" | "error":
                return self._records.get(schema["name"]) or self._compile_record(schema)
            case "array":
                return _blocks(self._compile(schema["items"]))
            case "map":
                return _blocks(_sequence([_skip_bytes, self._compile(schema["values"])]))
            case "enum":
                return _choice([_fixed(0)] * len(schema["symbols"]))
            case "string" | "bytes":
                return _skip_decimal if schema.get("logicalType") == "decimal" else _skip_bytes
            case "int" | "long":
                return _skip_number
            case kind:
                return _fixed(schema["size"] if kind == "fixed" else _WIDTHS[kind])

    def _compile_record(self, schema: Any) -> _Skip:
        # The record is registered before its fields are compiled, because a field may refer to it.
        fields: list[_Skip] = []
        skip = self._records[schema["name"]] = _sequence(fields)
        fields.extend(self._compile(field["type"]) for field in schema["fields"])
        return skip


def _skip_number(payload: _Payload, at: int) -> int:
    return read_long(payload.data, at)[1]


def _skip_bytes(payload: _Payload, at: int) -> int:
    size, at = read_long(payload.data, at)
    if size < 0:
        raise ValueError("it claims a negative length")
    return at + size


def _skip_decimal(payload: _Payload, at: int) -> int:
    end = _skip_bytes(payload, at)
    if end - at > _MAX_DECIMAL_BYTES:
        raise ValueError("a decimal is too long")
    return end


def _fixed(width: int) -> _Skip:
    return lambda _, at: at + width


def _sequence(parts: list[_Skip]) -> _Skip:
    def skip(payload: _Payload, at: int) -> int:
        for part in parts:
            at = part(payload, at)
        return at

    return skip


def _choice(branches: list[_Skip]) -> _Skip:
    def skip(payload: _Payload, at: int) -> int:
        index, at = read_long(payload.data, at)
        if not 0 <= index < len(branches):
            raise ValueError("a union or an enum has no such member")
        return branches[index](payload, at)

    return skip


def _blocks(item: _Skip) -> _Skip:
    def skip(payload: _Payload, at: int) -> int:
        while True:
            count, at = read_long(payload.data, at)
            if count == 0:
                return at
            if count < 0:  # A negative count is followed by the block's size in bytes.
                count, at = -count, _skip_number(payload, at)
            payload.items_left -= count
            if payload.items_left < 0:
                raise ValueError("it claims more items than it can hold")
            for _ in range(count):
                at = item(payload, at)

    return skip
