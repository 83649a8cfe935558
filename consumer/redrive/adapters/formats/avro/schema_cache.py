"""Remembers what the registry has answered, and asks it in the background."""

import logging
import threading
import time

from redrive.adapters.formats.avro.registry import Registry
from redrive.adapters.formats.avro.schema import AvroSchema
from redrive.adapters.formats.framing import SchemaId
from redrive.adapters.log import Throttle, log
from redrive.core.model.errors import TransientError

_PAUSE = 0.5
_REFUSAL_SECONDS = 30.0
# Garbage can name any number of ids.
_MOST_REFUSALS = 10_000
_MOST_WANTED = 1_000


class SchemaCache:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self._schemas: dict[SchemaId, AvroSchema] = {}
        self._refusals: dict[SchemaId, tuple[float, str]] = {}
        self._wanted: dict[SchemaId, None] = {}
        self._lock = threading.Lock()
        self._throttle = Throttle()

    def ready(self, id: SchemaId) -> bool:
        """Never blocks. Asking is what retries a fetch, so nothing runs on once the service has stopped."""
        if id in self._schemas or self._refusal(id, _REFUSAL_SECONDS):
            return True
        with self._lock:
            if not self._wanted:
                threading.Thread(target=self._work, name="redrive-registry", daemon=True).start()
            if len(self._wanted) < _MOST_WANTED:
                self._wanted[id] = None
        return False

    def get(self, id: SchemaId) -> AvroSchema:
        """Raises ValueError for an id that gives no Avro schema, and TransientError in an outage."""
        # A refusal lasts longer here, so that a record just found ready does not block its caller.
        found = self._schemas.get(id) or self._refusal(id, 2 * _REFUSAL_SECONDS) or self._learn(id)
        if isinstance(found, str):
            raise ValueError(found)
        return found

    def _refusal(self, id: SchemaId, seconds: float) -> str | None:
        found = self._refusals.get(id)
        return found[1] if found and time.monotonic() - found[0] < seconds else None

    def _learn(self, id: SchemaId) -> AvroSchema | str:
        found = self._fetch(id)
        with self._lock:
            self._refusals.pop(id, None)
            if isinstance(found, AvroSchema):
                self._schemas[id] = found
            else:
                self._refusals[id] = (time.monotonic(), found)
            if len(self._refusals) > _MOST_REFUSALS:
                del self._refusals[next(iter(self._refusals))]
        return found

    def _fetch(self, id: SchemaId) -> AvroSchema | str:
        answer = self.registry.fetch(id)
        if answer is None:
            return f"the registry has no schema {id}"
        kind, texts = answer
        if kind != "AVRO":
            return f"schema {id} is {kind}"
        try:
            return AvroSchema(texts[-1], texts[:-1])
        except ValueError as error:
            return f"schema {id} is not valid ({error})"

    def _work(self) -> None:
        # The thread lives exactly as long as something is wanted.
        while True:
            with self._lock:
                id = next(iter(self._wanted))
            self._attempt(id)
            with self._lock:
                del self._wanted[id]
                if not self._wanted:
                    return

    def _attempt(self, id: SchemaId) -> None:
        was_up = self.registry.up
        self._throttle.summarise()
        try:
            self._learn(id)
        except TransientError as error:
            self._throttle.log(
                logging.WARNING, "Records wait for their schema", schema=str(id), error=str(error)
            )
            time.sleep(_PAUSE)
        else:
            if not was_up:
                log(logging.INFO, "The schema registry answers again")
