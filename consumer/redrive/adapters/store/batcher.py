"""Carries the engine's requests to the store, in order and in batches, and rides out its outages."""

import logging
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from redrive.adapters.log import Throttle, log
from redrive.adapters.store.memory import MemoryStore
from redrive.adapters.store.redis import Outage, RedisStore, Refusal
from redrive.config.model import Config
from redrive.core.model.store import GRANTED, Answer, Request

_BATCH = 2000  # Redis does nothing else while a script runs
_RETRY_AFTER = 0.25
_CLOSING = 1.0


class StoreBatcher:
    def __init__(self, store: RedisStore | MemoryStore, throttle: Throttle, *, proceed: bool) -> None:
        self.up = True
        self._store = store
        self._throttle = throttle
        self._proceed = proceed
        self._queue: SimpleQueue[list[Request] | None] = SimpleQueue()
        self._done = threading.Event()

    def send(self, requests: list[Request]) -> None:
        self._queue.put(requests)

    def close(self, last: list[Request]) -> None:
        self._queue.put(last)
        self._queue.put(None)
        if not self._done.wait(_CLOSING):
            log(logging.WARNING, "Redis has missed the last done marks, so their duplicates may run")
        self._done.set()

    def run(self, answered: Callable[[list[Request], list[Answer]], None]) -> None:
        while (requests := self._queue.get()) is not None:
            closing = False
            while not (closing or self._queue.empty()):
                more = self._queue.get()
                requests += more or ()
                closing = more is None
            for start in range(0, len(requests), _BATCH):
                batch = requests[start : start + _BATCH]
                answered(batch, self._serve(batch))
            if closing:
                break
        self._done.set()

    def _serve(self, requests: list[Request]) -> list[Answer]:
        while self.up or not self._proceed:
            try:
                answers = self._store.serve(requests)
            except Outage as outage:
                self._tell(outage)
                if self._proceed:
                    # Aside, because each try at a frozen server would hold up the records.
                    threading.Thread(target=self._watch, name="redrive-store-watch", daemon=True).start()
                elif self._done.wait(_RETRY_AFTER):
                    break
            else:
                self._recovered()
                return answers
        return [GRANTED] * len(requests)

    def _watch(self) -> None:
        while not self._done.wait(_RETRY_AFTER):
            try:
                self._store.probe()
            except Outage as outage:
                self._tell(outage)
            else:
                self._recovered()
                return

    def _tell(self, outage: Outage) -> None:
        self.up = False
        effect = "going on without it, so duplicates may run" if self._proceed else "records wait for it"
        self._throttle.log(logging.ERROR, f"Redis is away: {effect}", cause=str(outage))

    def _recovered(self) -> None:
        if not self.up:
            self.up = True
            log(logging.INFO, "Redis is back", address=self._store.address)


def batcher_for(config: Config, throttle: Throttle, *, embedded: bool) -> StoreBatcher | None:
    """Raises if Redis refuses the service. One that is only away is waited for."""
    settings = config.idempotency
    if settings is None:
        return None
    in_memory = embedded and not settings.redis_url
    store = MemoryStore(settings, time.time) if in_memory else RedisStore(config, settings)
    try:
        store.probe()
    except Refusal:
        raise
    except Outage as outage:
        log(logging.ERROR, "Redis is away", cause=str(outage))
    return StoreBatcher(store, throttle, proceed=settings.on_outage == "proceed")
