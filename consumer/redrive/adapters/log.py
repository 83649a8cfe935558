"""Writes structured log lines, and limits the rate of repeated ones."""

import logging
import sys
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from redrive.core.model.errors import RedriveError
from redrive.core.model.work import Call
from redrive.core.util.text import printable, redacted

logger = logging.getLogger("redrive")

current_call: ContextVar[Call] = ContextVar("redrive.current_call")
"""The handler's call that is running. Tasks that the handler starts inherit it."""

process_fields: dict[str, Any] = {}
"""Added to each line. Among several processes, it tells which one has written the line."""

_WINDOW_SECONDS = 10.0
_LINES_PER_KIND = 5
_MAX_KINDS = 50


def log(level: int, text: str, **fields: Any) -> None:
    """Log `text` to the `redrive` logger.

    The record's message has the fields after the text, so that any formatter shows them. Its attributes
    `event` and `fields` have the two apart.
    """
    if logger.disabled:
        # `dictConfig` and `fileConfig` disable every existing logger that they do not name.
        logger.disabled = logging.getLogger("redrive.librdkafka").disabled = False
    if not logger.isEnabledFor(level):
        return
    fields |= process_fields
    pairs = [f"  {name}={value}" for name, value in present(fields).items()]
    start, details = redacted(printable(text)), redacted(printable("".join(pairs)))
    try:
        # The details are an argument, because tools such as Sentry group records by their template.
        logger.log(level, start.replace("%", "%%") + "%s", details, extra={"event": text, "fields": fields})
    except (Exception, SystemExit):
        # The user's filters and log handlers run inside this call, and must not stop the service.
        with suppress(Exception):
            print(start + details, file=sys.stderr)


def present(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that have a value."""
    return {name: value for name, value in fields.items() if value not in (None, "")}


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

    @contextmanager
    def logging_errors(self, text: str, level: int = logging.WARNING, **fields: Any) -> Iterator[None]:
        """Log a RedriveError that ends the block, as the line's `cause`, and go on after the block."""
        try:
            yield
        except RedriveError as error:
            self.log(level, text, cause=str(error), **fields)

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
