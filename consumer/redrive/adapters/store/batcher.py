"""Sends the engine's requests to the idempotency store in ordered batches, and handles store outages."""

import logging
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import TYPE_CHECKING

from redrive.adapters.log import Throttle, log
from redrive.adapters.store.memory import MemoryStore
from redrive.adapters.threads import Spawn
from redrive.config.model import Config
from redrive.core.model.store import GRANTED, Answer, Request, StoreRejected, StoreUnavailable

if TYPE_CHECKING:
    from redrive.adapters.store.redis import RedisStore

_MAX_BATCH = 2000  # Batches are limited because Redis serves nobody else while a script runs.
_RETRY_AFTER = 0.25
_CLOSE_TIMEOUT = 1.0
_OUTAGE_CURE = (
    "Redis is unavailable, and Redrive keeps trying to reach it. Restore Redis; no restart is needed"
)


class StoreBatcher:
    """Queues requests from any thread, and sends them to the store from the thread that calls `run`.

    During an outage `up` is False, and requests wait for the store. If `proceed` is true, they are all
    granted instead.
    """

    def __init__(self, store: "RedisStore | MemoryStore", throttle: Throttle, *, proceed: bool) -> None:
        self.up = True
        self._store = store
        self._throttle = throttle
        self._proceed = proceed
        self._queue: SimpleQueue[list[Request] | None] = SimpleQueue()
        self._done = threading.Event()

    def send(self, requests: list[Request]) -> None:
        """Queue requests without blocking."""
        self._queue.put(requests)

    def close(self, last: list[Request]) -> None:
        """Queue the `last` requests and stop `run`. Logs a warning if they are not sent in time."""
        self._queue.put(last)
        self._queue.put(None)
        if not self._done.wait(_CLOSE_TIMEOUT):
            log(
                logging.WARNING,
                "Redis has missed the last done marks, so their duplicates may run",
                effect="The service stopped before Redis had recorded the last messages as handled",
            )
        self._done.set()

    def run(self, answered: Callable[[list[Request], list[Answer]], None], spawn: Spawn) -> None:
        """Send queued requests until `close` is called, and pass each batch's answers to `answered`."""
        while (requests := self._queue.get()) is not None:
            closing = False
            while not (closing or self._queue.empty()):
                more = self._queue.get()
                requests += more or ()
                closing = more is None
            for start in range(0, len(requests), _MAX_BATCH):
                batch = requests[start : start + _MAX_BATCH]
                answered(batch, self._serve(batch, spawn))
            if closing:
                break
        self._done.set()

    def _serve(self, requests: list[Request], spawn: Spawn) -> list[Answer]:
        while self.up or not self._proceed:
            try:
                answers = self._store.serve(requests)
            except StoreUnavailable as outage:
                self._on_outage(outage)
                if self._proceed:
                    # Another thread probes the store, because waiting on a frozen server would delay records.
                    spawn("store-watch", self._probe_until_up)
                elif self._done.wait(_RETRY_AFTER):
                    break
            else:
                self._on_success()
                return answers
        return [GRANTED] * len(requests)

    def _probe_until_up(self) -> None:
        while not self._done.wait(_RETRY_AFTER):
            try:
                self._store.probe()
            except StoreUnavailable as outage:
                self._on_outage(outage)
            else:
                self._on_success()
                return

    def _on_outage(self, outage: StoreUnavailable) -> None:
        self.up = False
        effect = "going on without it, so duplicates may run" if self._proceed else "records wait for it"
        self._throttle.log(logging.ERROR, f"Redis is away: {effect}", cause=str(outage), cure=_OUTAGE_CURE)

    def _on_success(self) -> None:
        if not self.up:
            self.up = True
            log(logging.INFO, "Redis is back", address=self._store.address)


def batcher_for(config: Config, throttle: Throttle, *, embedded: bool) -> StoreBatcher | None:
    """Build the batcher for a config, or return None if idempotency is not configured.

    The embedded broker gets a store in memory unless a Redis URL is set. Raises StoreRejected if Redis
    rejects the service. If Redis is only unavailable, this logs an error and the batcher waits for it.
    """
    settings = config.idempotency
    if settings is None:
        return None
    # Importing the Redis client takes a quarter of a service's import time.
    from redrive.adapters.store.redis import RedisStore

    in_memory = embedded and not settings.redis_url
    store = MemoryStore(settings, time.time) if in_memory else RedisStore(config, settings)
    try:
        store.probe()
    except StoreRejected:
        raise
    except StoreUnavailable as outage:
        log(logging.ERROR, "Redis is away", cause=str(outage), cure=_OUTAGE_CURE)
    return StoreBatcher(store, throttle, proceed=settings.on_outage == "proceed")
