"""Finds selectors that the fields of a schema or of a handler's type show to be mistaken."""

from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from string import digits
from typing import NamedTuple

_WRAPPER_DEPTH = 2


class Fields(NamedTuple):
    """The fields at one place in a value. Unless `is_complete`, a payload may have others too."""

    members: dict[str, "Shape"]
    is_complete: bool


Shape = Callable[[], Fields | None]
"""Returns the fields of a value, or of a list's items. It returns `None` if nothing is known about them."""


def mistake(shape: Shape, steps: Sequence[str]) -> str | None:
    """Say what is wrong with a path. Returns `None` if it may exist, and "" if there is no sign either way.

    A handler's type often leaves out fields that it does not need. So an unknown name is a mistake there
    only if the type has a field of nearly that name, or has the path inside another field.
    """
    if not steps or (fields := shape()) is None:
        return None
    found = [mistake(inner, rest) for inner, rest in _below(fields, steps)]
    if steps[0] == "*" or steps[0].isdecimal():
        found.append(mistake(shape, steps[1:]))
    if found:
        return None if None in found else max(filter(None, found), default="")
    similar = (name for name in fields.members if _is_similar(name, steps[0]))
    if meant := next(similar, None) or next(_wrapped(fields, steps, _WRAPPER_DEPTH), None):
        return f'has no field "{steps[0]}" there. Did you mean "{meant}"?'
    return f'has no field "{steps[0]}" there.' if fields.is_complete else ""


def _below(fields: Fields, steps: Sequence[str]) -> Iterator[tuple[Shape, Sequence[str]]]:
    for name, inner in fields.members.items():
        parts = name.split(".")
        if steps[0] == "*":
            yield inner, steps[1:]
        elif all(step in ("*", part) for step, part in zip(steps, parts, strict=False)):
            yield inner, steps[len(parts) :]


def _wrapped(fields: Fields, steps: Sequence[str], depth: int) -> Iterator[str]:
    for name, shape in fields.members.items():
        if depth and (inner := shape()):
            if steps[0] in inner.members and mistake(shape, steps) is None:
                yield f"{name}.{steps[0]}"
            yield from (f"{name}.{path}" for path in _wrapped(inner, steps, depth - 1))


def _is_similar(name: str, step: str) -> bool:
    first, second = (each.lower().replace("_", "").replace("-", "") for each in (name, step))
    if sorted(first) == sorted(second):
        return True
    # `card_id` and `card2` are other fields than `card`, and not misspellings of it.
    if abs(len(first) - len(second)) > 1 or first.rstrip(digits) == second.rstrip(digits):
        return False
    return SequenceMatcher(None, first, second).ratio() >= 0.8
