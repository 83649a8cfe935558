"""Puts masked values back into a payload that was edited while they were hidden."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from redrive.core.redaction.parts import MASK
from redrive.core.util.exact_json import Number


class AmbiguousEdit(ValueError):
    """An edit does not show which masked value belongs where. The text names the place and the cure."""


def restore(edited: Any, shown: Any, original: Any, path: str = "$") -> Any:
    """Return `edited` with each mask replaced by the value that it hides.

    `shown` is `original` with its masks, and is what the edit started from. All three are what `parse_exact`
    returns. A value goes back only to the very place where it was, so it is still masked in the result. A
    mask that was removed, or replaced with a new value, stays so.

    Raises AmbiguousEdit if a mask was moved, copied or changed in part.
    """
    if shown == MASK and isinstance(edited, str):
        if edited != MASK and MASK in edited:
            raise AmbiguousEdit(f'{path} is masked. Leave it as "{MASK}", or replace it with a whole value.')
        return original if edited == MASK else edited
    if isinstance(edited, dict) and isinstance(shown, dict):
        return _restore_members(edited, shown, original, path)
    if isinstance(edited, list) and isinstance(shown, list):
        return _restore_items(edited, shown, original, path, indexed=True)
    for place, leaf in _leaves(edited, path):
        if leaf == MASK:
            raise AmbiguousEdit(
                f'{place} is "{MASK}", but no masked value was there. A masked value cannot be moved or '
                "copied. Put it back, or write a real value."
            )
    return edited


def _restore_members(edited: dict[str, Any], shown: dict[str, Any], original: Any, path: str) -> Any:
    """The values of a repeated key are told apart only by their order, so they are treated as a list."""
    shown_values, original_values = _by_key(shown), _by_key(original)
    # Two members, such as a payer and a payee, can change places just as two items of a list can.
    masked = [key for key, value in shown.items() if key in edited and _has_mask(value)]
    _require_in_place([edited[key] for key in masked], [shown[key] for key in masked], path)
    restored = {
        key: iter(_restore_items(values, shown_values[key], original_values[key], f"{path}.{key}"))
        for key, values in _by_key(edited).items()
    }
    return {key: next(restored[str(key)]) for key in edited}


def _by_key(members: dict[str, Any]) -> dict[str, list[Any]]:
    values = defaultdict[str, list[Any]](list)
    for key, value in members.items():
        values[str(key)].append(value)
    return values


def _restore_items(
    edited: list[Any], shown: list[Any], original: list[Any], path: str, *, indexed: bool = False
) -> list[Any]:
    _require_in_place(edited, shown, path)
    restored = []
    for index, item in enumerate(edited):
        was_shown, was = (shown[index], original[index]) if index < len(shown) else (None, None)
        restored.append(restore(item, was_shown, was, f"{path}[{index}]" if indexed else path))
    return restored


def _require_in_place(edited: list[Any], shown: list[Any], path: str) -> None:
    if len(shown) > 1 and _has_mask(shown) and _has_mask(edited) and _may_have_moved(edited, shown):
        raise AmbiguousEdit(
            f"the items of {path} seem to have been moved or removed, so it is not clear which masked value "
            "belongs to which. Keep them in their places, or use dlq replay --transform."
        )


def _may_have_moved(edited: list[Any], shown: list[Any]) -> bool:
    """Whether an item is missing, or one item has gained a value that another has lost."""
    gained, lost = set[tuple[str, Any]](), set[tuple[str, Any]]()
    for new, old in zip(edited, shown, strict=False):
        after, before = set(_leaves(new, "")), set(_leaves(old, ""))
        gained |= after - before
        lost |= before - after
    gained.update(leaf for added in edited[len(shown) :] for leaf in _leaves(added, ""))
    return len(edited) < len(shown) or not gained.isdisjoint(lost)


def _has_mask(value: Any) -> bool:
    return any(leaf == MASK for _, leaf in _leaves(value, ""))


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, f"{path}.{key}")
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _leaves(each, f"{path}[{index}]")
    else:
        # Long ids that differ may be equal as floats.
        yield path, value.text if isinstance(value, Number) else value
