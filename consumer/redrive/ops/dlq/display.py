"""Formats the parts of a dead letter as text that is safe to show in a terminal or on a page."""

import json

from redrive.adapters.formats import to_json
from redrive.core.model.dead_letter import DeadLetter
from redrive.core.util.text import printable


def bytes_text(data: bytes | None) -> str:
    """Return a key or header value as printable text. Null and empty values get distinct labels."""
    if data is None:
        return "(null)"
    return printable(data.decode(errors="backslashreplace")) if data else "(empty)"


def error_line(letter: DeadLetter) -> str:
    """Return the error's type and the first line of its message."""
    first_line = letter.error_message.partition("\n")[0]
    return printable(f"{letter.error_type}: {first_line}" if first_line else letter.error_type)


def payload_text(letter: DeadLetter) -> str:
    """Return the payload as indented JSON, or its bytes as text if it cannot be decoded."""
    value = letter.message.value
    if value is None or isinstance(value, bytes):
        return "(tombstone)" if letter._record.value is None else bytes_text(letter._record.value)
    try:
        return printable(json.dumps(json.loads(to_json(value)), indent=2, ensure_ascii=False), keep="\n")
    except (TypeError, ValueError, RecursionError):
        return bytes_text(letter._record.value)


def editable_text(payload: bytes) -> str:
    """Return a JSON payload as text for the console's editor.

    The JSON is not parsed and written again, because that could change long numbers and repeated keys.
    """
    text = payload.decode("utf-8-sig", errors="backslashreplace")
    # Unprintable characters become \u escapes, which mean the same inside a JSON string.
    return "".join(
        each if printable(each, keep="\r\n\t") == each else f"\\u{ord(each):04x}" for each in text
    ).replace("\r", "")
