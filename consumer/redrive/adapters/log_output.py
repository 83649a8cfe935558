"""Sends a command's log to stderr, as JSON lines or as plain text, alongside the user's own logging."""

import functools
import json
import logging
import re
import sys
from datetime import UTC, datetime
from typing import Any

from redrive.adapters.log import current_call, logger, present
from redrive.core.util.error_text import without_values
from redrive.core.util.exceptions import or_else, text_of
from redrive.core.util.stack_trace import format_trace
from redrive.core.util.text import printable, redacted

_RECORD_ATTRIBUTES = {*vars(logging.LogRecord("", 0, "", 0, "", (), None)), "message", "asctime"}
_RESERVED = {"time", "level", "logger", "message", "exception"}
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_UNREADABLE = "(cannot be read)"

_basic_config = logging.basicConfig
_from_redrive = logging.Filter("redrive")


def start_logging(level: str, *, readable: bool) -> None:
    """Replace the root logger's handlers with one that writes to stderr. The user's code may replace it."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Text() if readable else _Json())
    _basic_config(level=level, handlers=[handler], force=True)
    # With a level of its own, the logger is not silenced when the user's code raises the root's level.
    logger.setLevel(level)
    logger.filters = [functools.partial(_write_if_unhandled, handler)]
    logging.basicConfig = functools.wraps(_basic_config)(functools.partial(_users_basic_config, handler))


def _write_if_unhandled(handler: logging.Handler, record: logging.LogRecord) -> bool:
    """Write one of Redrive's records to `handler`, if the user's code has left no handler for it."""
    if logger.hasHandlers():
        return True
    handler.handle(record)
    return False


def _users_basic_config(handler: logging.Handler, **options: Any) -> None:
    """Stand in for `logging.basicConfig`, which would do nothing because Redrive's handler is on the root.

    If the call asks for a format or a destination, the user's lines get it. Redrive's own lines stay on
    stderr in their format, so that whatever parses them keeps working.
    """
    root = logging.getLogger()
    if options.get("force") or root.handlers != [handler]:
        _basic_config(**options)
    elif options.keys() <= {"level", "force"}:
        root.setLevel(root.level if options.get("level") is None else options["level"])
    else:
        root.removeHandler(handler)
        try:
            _basic_config(**options)
            for added in root.handlers:
                if getattr(added, "stream", None) in (sys.stderr, sys.stdout):
                    added.addFilter(lambda record: not _from_redrive.filter(record))
            handler.addFilter(_from_redrive)
        finally:
            root.addHandler(handler)


class _Json(logging.Formatter):
    """Formats a log record as one JSON object, with passwords in URLs masked."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
            **_fields(record),
        }
        if trace := _trace(record):
            line["exception"] = trace
        # A value that JSON cannot hold, such as NaN or a cycle, is written as text.
        text = or_else(None, _to_json, line) or _to_json(
            {
                name: value if or_else(None, _to_json, value) else text_of(value, _UNREADABLE)
                for name, value in line.items()
            }
        )
        return _JSON_STRING.sub(lambda found: redacted(found[0]), text) if "://" in text else text


class _Text(logging.Formatter):
    """Formats a log record as readable text, with passwords in URLs masked."""

    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f"  {name}={text_of(value, _UNREADABLE)}" for name, value in _fields(record).items())
        time = self.formatTime(record, "%H:%M:%S")
        line = f"{time} {record.levelname.lower():<7} {_message(record)}{fields}"
        trace = _trace(record)
        return redacted(printable(line) + printable(trace and f"\n{trace}", keep="\n"))


def _to_json(value: object) -> str:
    return json.dumps(value, default=lambda each: text_of(each, _UNREADABLE), allow_nan=False)


def _is_own(record: logging.LogRecord) -> bool:
    return record.name == logger.name and hasattr(record, "event") and hasattr(record, "fields")


def _message(record: logging.LogRecord) -> str:
    if _is_own(record):
        return str(vars(record)["event"])
    message = or_else(None, record.getMessage)
    return _masked(text_of(record.msg if message is None else message, _UNREADABLE))


def _trace(record: logging.LogRecord) -> str:
    _, error, trace = record.exc_info or (None, None, None)
    return "" if error is None else _masked("".join(format_trace(error, trace, mask=_masked)).rstrip("\n"))


def _masked(text: str) -> str:
    """Mask as in an error's text. During a handler's call, that includes what `redact` names."""
    call = current_call.get(None)
    return without_values(text) if call is None else call.mask()(text)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    """Return the fields of one of Redrive's lines, or the current call and the `extra` of any other line."""
    if _is_own(record):
        return present(vars(record)["fields"])
    extra = {name: value for name, value in vars(record).items() if name not in _RECORD_ATTRIBUTES}
    if type(extra.get("fields")) is dict:
        extra |= extra.pop("fields")
    fields = _call_fields()
    for key, value in extra.items():
        name = text_of(key, _UNREADABLE)
        while name in _RESERVED or name in fields:
            name = f"extra_{name}"
        is_text = issubclass(type(value), str | BaseException)
        fields[name] = _masked(text_of(value, _UNREADABLE)) if is_text else value
    return fields


def _call_fields() -> dict[str, Any]:
    if (call := current_call.get(None)) is None:
        return {}
    first, size = call.deliveries[0], len(call.deliveries)
    fields = {"origin": str(first.origin), "attempt": first.envelope.attempts + 1 if first.envelope else 1}
    return fields | ({"batch_size": size} if size > 1 else {})
