"""A dead letter's parts as text that is safe to show."""

import json

from redrive.adapters.formats import to_json
from redrive.core.model.dead_letter import DeadLetter
from redrive.core.util.text import printable


def bytes_text(data: bytes | None) -> str:
    if data is None:
        return "(null)"
    return printable(data.decode(errors="backslashreplace")) if data else "(empty)"


def error_line(letter: DeadLetter) -> str:
    first_line = letter.error_message.partition("\n")[0]
    return printable(f"{letter.error_type}: {first_line}" if first_line else letter.error_type)


def payload_text(letter: DeadLetter) -> str:
    """Indented JSON where the payload can be decoded, else its bytes."""
    value = letter.message.value
    if value is None or isinstance(value, bytes):
        return "(tombstone)" if letter._record.value is None else bytes_text(letter._record.value)
    try:
        return printable(json.dumps(json.loads(to_json(value)), indent=2, ensure_ascii=False), keep="\n")
    except (TypeError, ValueError, RecursionError):
        return bytes_text(letter._record.value)


def editable_text(payload: bytes) -> str:
    """JSON as it was written, so that an edit changes nothing else: not a long number, not a repeated key."""
    text = payload.decode("utf-8-sig", errors="backslashreplace")
    # What a page must not show raw is, inside a JSON string, the same as its escape.
    return "".join(
        each if printable(each, keep="\r\n\t") == each else f"\\u{ord(each):04x}" for each in text
    ).replace("\r", "")
