"""Reads and writes JSON without changing a number or dropping a repeated key."""

import json
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any


class Number(float):
    """A JSON number, NaN or Infinity. It computes as the nearest float, but prints as it was written."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text

    @property
    def has_digits(self) -> bool:
        """False for NaN and the infinities, which standard JSON lacks."""
        return self.text[-1].isdigit()


def float_or_number(text: str) -> float:
    """Convert a JSON number to a plain float if that keeps all its digits, and otherwise to a `Number`."""
    number = float(text)
    is_exact = repr(number) == text or (math.isfinite(number) and Decimal(repr(number)) == Decimal(text))
    return number if is_exact else Number(text)


class _RepeatedKey(str):
    """A key that equals only itself, so that a dict can hold it beside an earlier key with the same text."""

    __slots__ = ()
    __hash__ = object.__hash__
    __eq__ = object.__eq__


def parse_exact(data: bytes | str) -> Any:
    """Parse JSON, with each number as a `Number`. Raises ValueError or RecursionError."""
    return json.loads(
        data, parse_int=Number, parse_float=Number, parse_constant=Number, object_pairs_hook=_object
    )


def dump_exact(value: Any, indent: str = "") -> str:
    """Write what `parse_exact` has read. With an `indent`, each member gets a line of its own."""
    return _dump(value, indent, "\n" if indent else "")


def dump_line(value: Any, default: Callable[[Any], Any]) -> str:
    """Like `json.dumps`, for a value that may hold what `parse_exact` has read.

    JSON has no NaN or Infinity, so those are written as strings, which every parser accepts.
    """
    if isinstance(value, Mapping):
        members = [f"{json.dumps(str(key))}: {dump_line(each, default)}" for key, each in value.items()]
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join([dump_line(each, default) for each in value]) + "]"
    if isinstance(value, Number):
        return value.text if value.has_digits else json.dumps(value.text)
    return json.dumps(value, default=default)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        members[_RepeatedKey(key) if key in members else key] = value
    return members


def _dump(value: Any, indent: str, line_start: str) -> str:
    inner = line_start + indent
    if isinstance(value, Mapping) and value:
        colon = ": " if indent else ":"
        members = [f"{_text(key)}{colon}{_dump(each, indent, inner)}" for key, each in value.items()]
        return "{" + inner + f",{inner}".join(members) + line_start + "}"
    if isinstance(value, list) and value:
        return "[" + inner + f",{inner}".join(_dump(each, indent, inner) for each in value) + line_start + "]"
    return str(value) if isinstance(value, Number) else _text(value)


def _text(value: Any) -> str:
    # A lone surrogate has no UTF-8 form, so it stays an escape.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
