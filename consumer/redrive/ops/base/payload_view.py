"""Builds the views of a payload that the console shows: formatted, raw and hex."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from redrive.adapters.formats.codec import brief_registry_wait
from redrive.core.model.dead_letter import FailedRecord
from redrive.core.model.errors import DeserializationError, TransientError
from redrive.core.redaction.parts import MASK
from redrive.core.util.exact_json import dump_exact
from redrive.core.util.text import printable
from redrive.ops.base.context import OpsContext
from redrive.ops.base.display import payload_json

UNREADABLE = DeserializationError, TransientError, TypeError, ValueError, RecursionError
WITHHELD = (
    "The bytes are withheld, because redact masks this payload or parts of it. "
    "On the command line, --reveal shows them."
)

_MAX_CHARACTERS = 100_000
_MAX_HEX_BYTES = 16_384
_HEX_LINE = 16
# Indentation makes the text grow with the square of the depth.
_MAX_INDENTED_DEPTH = 32


@dataclass(frozen=True)
class View:
    """One way to show a payload. `is_cut` says that the text is only the payload's start."""

    name: str
    text: str
    is_cut: bool


@dataclass(frozen=True)
class PayloadViews:
    """What may be shown of a payload.

    Attributes:
        views: The views, with the most useful one first. A tombstone and an empty payload have none.
        size: The number of bytes. It is `None` for a tombstone, and if the bytes are withheld.
        problem: Why the payload cannot be decoded, if it cannot.
        withheld: Why the bytes are not shown, if they are not.
    """

    views: list[View]
    size: int | None = None
    problem: str = ""
    withheld: str = ""


def payload_views(context: OpsContext, letter: FailedRecord) -> PayloadViews:
    """Return the views of a dead letter or retry that has been through `OpsContext.shown`."""
    if (data := letter.record.value) is None:
        return PayloadViews([])
    is_masked = bool(context.redaction.paths("value"))
    views = []
    with brief_registry_wait():
        problem = decoding_problem(letter)
        if is_masked or context.format(letter.handler) in ("json", "avro"):
            with suppress(*UNREADABLE):
                value = payload_json(letter)
                views.append(
                    _text_view("Formatted", MASK if is_masked and value == MASK else indented(value))
                )
    if is_masked:
        return PayloadViews(views, withheld=WITHHELD)
    if data:
        views += [_text_view("Raw", data.decode(errors="backslashreplace")), _hex_view(data)]
    return PayloadViews(views, len(data), problem)


def decoding_problem(letter: FailedRecord) -> str:
    """Return why the payload cannot be decoded, or an empty string if it can."""
    try:
        letter.decoders.plain(letter.record)
    except (DeserializationError, TransientError) as error:
        return str(error)
    return ""


def indented(value: Any) -> str:
    """Return what `parse_exact` has read as JSON, indented unless it nests very deeply."""
    level = [value]
    for _ in range(_MAX_INDENTED_DEPTH):
        containers = [each for each in level if isinstance(each, Mapping | list)]
        level = [item for each in containers for item in (each if isinstance(each, list) else each.values())]
    return dump_exact(value, "" if level else "  ")


def _text_view(name: str, text: str) -> View:
    return View(name, printable(text[:_MAX_CHARACTERS], keep="\n\t"), len(text) > _MAX_CHARACTERS)


def _hex_view(data: bytes) -> View:
    lines = []
    for start in range(0, min(len(data), _MAX_HEX_BYTES), _HEX_LINE):
        line = data[start : start + _HEX_LINE]
        characters = "".join(chr(byte) if 0x20 <= byte < 0x7F else "." for byte in line)
        lines.append(f"{start:04x}  {line.hex(' '):<{3 * _HEX_LINE}} {characters}")
    return View("Hex", "\n".join(lines), len(data) > _MAX_HEX_BYTES)
