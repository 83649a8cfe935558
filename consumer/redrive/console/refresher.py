"""Refreshes the console's data from Kafka in the background."""

import threading
import time
from collections.abc import Callable

from redrive.config.model import Config
from redrive.core.model.errors import RedriveError
from redrive.core.util.text import printable
from redrive.ops.context import OpsContext
from redrive.ops.dlq.index import DlqIndex
from redrive.ops.dlq.live_counts import LiveCounts
from redrive.ops.stage_status import StageStatus
from redrive.ops.status import RemovedLevel, StatusReader

_REFRESH_INTERVAL = 1.5
_IDLE_AFTER = 60.0


class Refresher:
    """Keeps the stage statuses, the removed levels and the dead letter index up to date, on one thread each.

    It stops querying Kafka while no page has been viewed for `_IDLE_AFTER` seconds.
    """

    def __init__(self, config: Config) -> None:
        self.context = OpsContext(config, None, self._report)
        self.stages: list[StageStatus] = []
        self.removed_levels: list[RemovedLevel] = []
        self.orders: list[str] = []
        """A sentence for each operator's order that is in force."""
        self.rates: dict[str, float] = {}
        """The number of records per second that are written to each stage."""
        self.index: DlqIndex | None = None
        self.has_dlq = True
        self.progress = 0, 0
        self._problems: dict[object, str] = {}
        self._live_counts = LiveCounts(self.context, only_pending=False)
        self._status_reader = StatusReader(self.context)
        self._stages_at = self._viewed_at = time.monotonic()
        self._stopped = threading.Event()

    @property
    def problem(self) -> str | None:
        """The error text of a refresh that is currently failing, or `None` if all succeed."""
        return next(iter(self._problems.copy().values()), None)

    def mark_viewed(self) -> None:
        """Record that a page was viewed, which keeps the refreshes running."""
        self._viewed_at = time.monotonic()

    def start(self) -> None:
        """Start the background threads."""
        updates = self._update_stages, self._update_removed_levels, self._update_index
        # The last thread to end closes the context. A slower one could otherwise leave a client open.
        ended = threading.Barrier(len(updates), self.context.close)

        def run(update: Callable[[], None]) -> None:
            try:
                self._repeat(update)
            finally:
                ended.wait()

        for update in updates:
            threading.Thread(target=run, args=[update], name="redrive-console", daemon=True).start()

    def stop(self) -> None:
        """Tell the background threads to end, without waiting for them."""
        self._stopped.set()

    def _repeat(self, update: Callable[[], None]) -> None:
        while not self._stopped.is_set():
            started = time.monotonic()
            if started < self._viewed_at + _IDLE_AFTER:
                try:
                    update()
                    self._problems.pop(update, None)
                except RedriveError as error:
                    self._problems[update] = str(error)
            # Pause longer after a slow refresh, so that page requests get their share of the CPU.
            self._stopped.wait(max(_REFRESH_INTERVAL, min(time.monotonic() - started, 5)))

    def _update_stages(self) -> None:
        stages, now = self._status_reader.stages(), time.monotonic()
        self.rates = {
            new.stage: max(new.written - old.written, 0) / (now - self._stages_at)
            for new, old in zip(stages, self.stages, strict=False)
        }
        self.stages, self._stages_at = stages, now
        self.orders = [printable(str(order)) for order in self._status_reader.orders()]

    def _update_removed_levels(self) -> None:
        if self.stages:  # The stages come first, so this thread never opens a connection of its own.
            self.removed_levels = self._status_reader.removed_levels()

    def _update_index(self) -> None:
        self.has_dlq = bool(self.context.cluster.topics(self.context.dlqs))
        if self.has_dlq and (self._live_counts.update() or self.index is None or self._problems):
            self.index = DlqIndex(self.context, self._live_counts)

    def _report(self, _what: str, done: int, total: int) -> None:
        self.progress = done, total
