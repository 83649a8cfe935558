"""Writes structured log lines, and limits the rate of repeated ones."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Hashable
from typing import Any

logger = logging.getLogger("redrive")

_WINDOW_SECONDS = 10.0
_LINES_PER_KIND = 5
_MAX_KINDS = 50


def log(level: int, text: str, **fields: Any) -> None:
    """Log `text` to the `redrive` logger, with `fields` as structured data."""
    logger.log(level, "%s", text, extra={"fields": fields})


class Throttle:
    """Logs the first few lines of each kind in a time window, and only counts the rest."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[tuple[int, str, Hashable]] = Counter()
        self._window_end = 0.0

    def should_log(self, level: int, what: str, kind: Hashable = None) -> bool:
        """Count one event, and return whether it should be logged.

        `what` names the event in the summary line. Each `kind` of that event has its own count.
        """
        with self._lock:
            if not self._counts:
                self._window_end = time.monotonic() + _WINDOW_SECONDS
            key = (level, what, kind)
            if key not in self._counts and len(self._counts) >= _MAX_KINDS:
                key = (level, what, None)
            self._counts[key] += 1
            return self._counts[key] <= _LINES_PER_KIND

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
            counts, self._counts = self._counts, Counter()
        for (level, what, kind), count in counts.items():
            if count > _LINES_PER_KIND:
                more = count - _LINES_PER_KIND
                log(level, f"{what}: {more:,} more like this", more=more, kind=kind)
