"""Log lines with fields, at a bounded rate."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Hashable
from typing import Any

logger = logging.getLogger("redrive")

_WINDOW = 10.0
_LINES_PER_KIND = 5
_MOST_KINDS = 50


def log(level: int, text: str, **fields: Any) -> None:
    logger.log(level, "%s", text, extra={"fields": fields})


class Throttle:
    """Lets through the first few lines of each kind in a window, and then counts the rest."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[tuple[int, str, Hashable]] = Counter()
        self._ends = 0.0

    def admits(self, level: int, what: str, kind: Hashable = None) -> bool:
        """`what` names the event in the summary."""
        with self._lock:
            if not self._counts:
                self._ends = time.monotonic() + _WINDOW
            key = (level, what, kind)
            if key not in self._counts and len(self._counts) >= _MOST_KINDS:
                key = (level, what, None)
            self._counts[key] += 1
            return self._counts[key] <= _LINES_PER_KIND

    def log(self, level: int, text: str, kind: Hashable = None, **fields: Any) -> None:
        if self.admits(level, text, kind):
            log(level, text, **fields)

    def summarise(self, *, now: bool = False) -> None:
        """Call often: it acts when the window has ended."""
        if not self._counts or not (now or time.monotonic() >= self._ends):
            return
        with self._lock:
            counts, self._counts = self._counts, Counter()
        for (level, what, kind), count in counts.items():
            if count > _LINES_PER_KIND:
                more = count - _LINES_PER_KIND
                log(level, f"{what}: {more:,} more like this", more=more, kind=kind)
