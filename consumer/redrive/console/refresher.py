"""Refreshes the console's data from Kafka in the background."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any

from redrive.config.model import Config
from redrive.console.cache import Cache
from redrive.core.model.plan import ledger_of
from redrive.ops.base.context import OpsContext, ProgressCallback
from redrive.ops.reading.index import DlqIndex, DlqIndexer
from redrive.ops.status.ladder import LadderStatus, StatusReader

_ANNOUNCE_RECREATED_FOR = 3600.0


@dataclass
class TopicStates:
    """What has happened to a service's source topics and DLQs.

    Attributes:
        missing: The topics that do not exist.
        deleted: Those of them that are known to have existed.
        recreated: For topics that were deleted and exist again, the time when the console noticed it.
    """

    missing: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)
    recreated: dict[str, float] = field(default_factory=dict)


class Refresher:
    """Keeps the topics, the ladder, the removed levels and the dead letters up to date, on a thread each."""

    def __init__(self, config: Config) -> None:
        self.context = OpsContext(config, None, self._report)
        self.progress = 0, 0
        self.topics = Cache(self._read_topics)
        self.ladder = Cache(self._read_ladder)
        self.removed_levels = Cache(self._read_removed_levels)
        self.letters = Cache(self._read_letters)
        self._caches: list[Cache[Any]] = [self.topics, self.ladder, self.removed_levels, self.letters]
        self._indexer = DlqIndexer(self.context)
        self._status_reader = StatusReader(self.context)
        self._topic_ids: dict[str, str] = {}

    @property
    def problem(self) -> str | None:
        """The error text of a refresh that is currently failing, or `None` if all succeed."""
        return next(filter(None, (cache.problem for cache in self._caches)), None)

    @property
    def index(self) -> DlqIndex | None:
        """The last index of the dead letters, or `None` if there is none yet, or there is no DLQ."""
        return self.letters.value

    @property
    def has_dlq(self) -> bool:
        """False if it is known that none of the service's DLQs exists."""
        return not self.letters.is_filled or self.index is not None

    def current_index(self, progress: ProgressCallback = lambda *_: None) -> DlqIndex | None:
        """Return an index that holds all that happened before this call, or `None` if there is no DLQ.

        Raises `RedriveError` if Kafka cannot be read.
        """
        return self.letters.current(lambda: progress("Reading dead letters", *self.progress))

    def mark_viewed(self) -> None:
        """Record that a page was viewed, which keeps the refreshes running."""
        for cache in self._caches:
            cache.want()

    def start(self) -> None:
        """Start the background threads."""
        # The last thread to end closes the context. A slower one could otherwise leave a client open.
        ended = threading.Barrier(len(self._caches), self.context.close)

        def run(cache: Cache[Any]) -> None:
            try:
                cache.periodic.run()
            finally:
                ended.wait()

        for cache in self._caches:
            threading.Thread(target=run, args=[cache], name="redrive-console", daemon=True).start()

    def stop(self) -> None:
        """Tell the background threads to end, without waiting for them."""
        for cache in self._caches:
            cache.periodic.stop()

    def _read_topics(self) -> TopicStates:
        context, now = self.context, time.time()
        wanted = {*context.names.sources, *context.dlqs}
        found = context.cluster.topics([*wanted, *map(ledger_of, context.dlqs)])
        missing, before = wanted - found.keys(), self.topics.value or TopicStates()
        # A ledger is created after its DLQ, so it shows that the DLQ has existed.
        deleted = {name for name in missing if name in self._topic_ids or ledger_of(name) in found}
        recreated = {name: at for name, at in before.recreated.items() if now < at + _ANNOUNCE_RECREATED_FOR}
        for name in wanted - missing:
            if self._topic_ids.get(name, found[name].id) != found[name].id:
                recreated[name] = now
            self._topic_ids[name] = found[name].id
        return TopicStates(missing, deleted, {n: at for n, at in recreated.items() if n not in missing})

    def _read_ladder(self) -> LadderStatus:
        self._wait_for_connection()
        return self._status_reader.ladder()

    def _read_removed_levels(self) -> list[str]:
        self._wait_for_connection()
        return list(map(str, self._status_reader.removed_levels()))

    def _read_letters(self) -> DlqIndex | None:
        self._wait_for_connection()
        if not self.context.cluster.topics(self.context.dlqs):
            if self.index is not None:
                # Otherwise a page could say that the DLQ has never existed, until the topics are read again.
                self.topics.current()
            return None
        return self._indexer.read(None if self.letters.problem else self.index)

    def _wait_for_connection(self) -> None:
        """Leave the first connection to the thread that reads the topics, so that there is only one."""
        if self.topics.value is None:
            self.topics.current()

    def _report(self, _what: str, done: int, total: int) -> None:
        self.progress = done, total
