"""Turns a payload into text for an editor, and the edited text back into a payload."""

import hashlib
import json
import re
from typing import Any

from redrive.adapters.formats.json import parse_json, split_prefix
from redrive.core.model.dead_letter import FailedRecord
from redrive.core.model.errors import ConfigError, DeserializationError, TransientError
from redrive.core.redaction.quotes import mask_for
from redrive.core.redaction.restore import restore
from redrive.core.util.exact_json import dump_exact, parse_exact
from redrive.core.util.text import clipped, printable
from redrive.ops.base.context import OpsContext
from redrive.ops.base.display import payload_json
from redrive.ops.base.payload_view import UNREADABLE, indented

_MAX_BYTES = 1 << 20
_NOT_PLAIN = re.compile(r"[^ -~\n\t]")
_USE_TRANSFORM = "Use dlq replay --transform."


class NotEditable(ConfigError):
    """A payload cannot be edited as text. The message says why."""


def editor_text(context: OpsContext, letter: FailedRecord) -> str:
    """Return the payload as JSON to edit, with masks in place of what `redact` names. Raises NotEditable."""
    format = context.format(letter.handler)
    if letter.record.value is None:
        raise NotEditable("A tombstone has no payload to edit.")
    if format not in ("json", "avro"):
        raise NotEditable(f"Only JSON and Avro can be edited here, and this is {format}. {_USE_TRANSFORM}")
    if context.redaction.paths("value"):
        text = indented(_masked_json(context, letter))
    elif format == "avro":
        text = _avro_text(letter)
    else:
        text = _json_text(letter.record.value)
    text = _NOT_PLAIN.sub(_escaped, _with_line_feeds(text))
    # A browser sends each line ending as two bytes.
    if len(text.encode()) + text.count("\n") > _MAX_BYTES:
        raise NotEditable(f"The payload is larger than the editor's limit of 1 MiB. {_USE_TRANSFORM}")
    return text


def text_digest(text: str) -> str:
    """Return a digest of an editor's text that ignores line endings, and blank space at both ends."""
    return hashlib.sha256(_with_line_feeds(text).strip(" \t\n").encode(errors="replace")).hexdigest()


def edited_payload(context: OpsContext, letter: FailedRecord, text: str) -> bytes:
    """Return the payload that the edited text stands for, with the masked values back in their places.

    Raises ConfigError if the text cannot be used, and RedriveError or TransientError if the registry fails.
    """
    record, codec = letter.record, context.codec(letter.handler)
    text = _with_line_feeds(text)
    try:
        value = parse_exact(text)
        if record.value is not None and context.redaction.paths("value"):
            text = dump_exact(restore(value, _masked_json(context, letter), payload_json(letter)))
        if context.format(letter.handler) == "avro" and codec.rewrite:
            return codec.rewrite(parse_json(text), letter.envelope.origin.topic, record)
        prefix = split_prefix(record.value or b"")[0] if codec.json_text else b""
        return prefix + text.encode()
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ConfigError(f"The payload is not JSON: {error.msg.removesuffix(' at')} at {place}.") from None
    except RecursionError:
        raise ConfigError(f"The payload nests too deeply. {_USE_TRANSFORM}") from None
    except (TypeError, ValueError) as error:
        # The error may name a key inside a masked object.
        reason = clipped(mask_for(context.redaction, codec, [record])(str(error)), 1000).rstrip(".")
        raise ConfigError(f"The edit cannot be used: {reason}.") from None


def _masked_json(context: OpsContext, letter: FailedRecord) -> Any:
    try:
        letter.decoders.plain(letter.record)
        value = payload_json(context.shown(letter))
    except TransientError as error:
        raise _needs_registry(error) from None
    except UNREADABLE:
        value = None
    if not isinstance(value, dict | list):
        raise NotEditable(f"The payload cannot be edited here, because it is masked whole. {_USE_TRANSFORM}")
    return value


def _avro_text(letter: FailedRecord) -> str:
    try:
        return indented(payload_json(letter))
    except TransientError as error:
        raise _needs_registry(error) from None
    except (DeserializationError, TypeError, ValueError, RecursionError):
        # A producer may have written JSON by mistake. Otherwise the text is a start for writing it anew.
        return (letter.record.value or b"").decode(errors="backslashreplace")


def _needs_registry(error: TransientError) -> NotEditable:
    return NotEditable(f"The payload cannot be edited without its schema. {error}")


def _json_text(payload: bytes) -> str:
    """The JSON is not parsed and written again, so an edit changes only what the user has changed."""
    return split_prefix(payload)[1].decode("utf-8-sig", errors="backslashreplace")


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _escaped(found: re.Match[str]) -> str:
    """A \\u escape means the same inside a JSON string. Some browsers turn a no-break space into a space."""
    character = found[0]
    is_safe = printable(character) == character and character not in "\xa0\ufeff"
    return character if is_safe else f"\\u{ord(character):04x}"
