"""Writes structured log lines, and limits the rate of repeated ones."""

import logging
import sys
import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from redrive.core.model.work import Call
from redrive.core.util.text import printable, redacted

logger = logging.getLogger("redrive")

current_call: ContextVar[Call] = ContextVar("redrive.current_call")
"""The handler's call that is running. Tasks that the handler starts inherit it."""

_WINDOW_SECONDS = 10.0
_LINES_PER_KIND = 5
_MAX_KINDS = 50


def log(level: int, text: str, **fields: Any) -> None:
    """Log `text` to the `redrive` logger, with `fields` as structured data."""
    if logger.disabled:
        # `dictConfig` and `fileConfig` disable every existing logger that they do not name.
        logger.disabled = logging.getLogger("redrive.librdkafka").disabled = False
    if not logger.isEnabledFor(level):
        return
    line = Line(text)
    line.fields = {name: value for name, value in fields.items() if value not in (None, "")}
    try:
        logger.log(level, line, extra={"fields": fields})
    except (Exception, SystemExit):
        # The user's filters and log handlers run inside this call, and must not stop the service.
        with suppress(Exception):
            print(line.in_full(), file=sys.stderr)


class Line(str):
    """The `msg` of one of Redrive's log records: its text, together with its fields.

    A formatter that knows nothing of the fields must still show them. But programs that embed Redrive compare
    `record.getMessage()` with the bare text. So that message equals the text, and is printed in full.
    """

    fields: dict[str, Any]

    def in_full(self) -> str:
        """Return the text followed by the fields, on one line."""
        pairs = [f"{name}={value}" for name, value in self.fields.items()]
        return redacted(printable("  ".join([self, *pairs])))

    def __str__(self) -> str:
        message = _Message(str.__str__(self))
        message.line = self
        return message


class _Message(str):
    """What `record.getMessage()` returns for a `Line`."""

    line: Line

    def __str__(self) -> str:
        return self.line.in_full()

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # A process that receives the record may not have Redrive.


class Throttle:
    """Logs the first few lines of each kind in a time window, and only counts the rest."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: dict[tuple[int, str, Hashable], int] = {}
        self._window_end = 0.0

    def should_log(self, level: int, what: str, kind: Hashable = None) -> bool:
        """Count one event, and return whether it should be logged.

        `what` names the event in the summary line. Each `kind` of that event has its own count.
        """
        with self._lock:
            if not self._counts:
                self._window_end = time.monotonic() + _WINDOW_SECONDS
            counts, key = self._counts, (level, what, kind)
            if (count := counts.get(key, 0)) == 0 and len(counts) >= _MAX_KINDS:
                count = counts.get(key := (level, what, None), 0)
            counts[key] = count + 1
            return count < _LINES_PER_KIND

    def log(self, level: int, text: str, kind: Hashable = None, **fields: Any) -> None:
        """Log the line, unless too many with the same level, text and `kind` were logged in this window."""
        if self.should_log(level, text, kind):
            log(level, text, **fields)

    def summarise(self, *, now: bool = False) -> None:
        """Log how many lines were suppressed, and start a new window.

        Call this often. It does nothing until the window has ended, unless `now` is true.
        """
        if not self._counts or not (now or time.monotonic() >= self._window_end):
            return
        with self._lock:
            counts, self._counts = self._counts, {}
        for (level, what, kind), count in counts.items():
            if count > _LINES_PER_KIND:
                more = count - _LINES_PER_KIND
                log(level, f"{what}: {more:,} more like this", more=more, kind=kind)
