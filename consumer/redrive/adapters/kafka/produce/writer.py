"""Writes forwards, and reports the broker's answer to each."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.errors import explain
from redrive.adapters.threads import Spawn, heartbeat
from redrive.core.model.errors import RedriveError
from redrive.core.model.record import Origin
from redrive.core.model.work import Forward

_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_STUCK_AFTER = 60.0


class Writer:
    """Sends forwards without waiting. It may call `acknowledged` and `refused` from any thread."""

    def __init__(
        self,
        clients: Clients,
        spawn: Spawn,
        acknowledged: Callable[[Forward, Origin], None],
        refused: Callable[[Forward, str, bool], None],
    ) -> None:
        self._clients = clients
        self._spawn = spawn
        self._acknowledged = acknowledged
        self._refused = refused
        self._closed = False
        self._threads: list[threading.Thread] = []
        self._batching = self._start()
        self._unbatched: Producer | None = None

    def send(self, forward: Forward) -> None:
        record = forward.delivery.record
        try:
            self._producer(forward).produce(
                forward.topic,
                record.value,
                record.key,
                headers=forward.headers,  # type: ignore[arg-type]
                on_delivery=partial(self._on_delivery, forward),
            )
        except BufferError:
            self._refused(forward, "the producer's queue is full", False)
        except KafkaException as failure:
            _raise_if_fatal(failure.args[0])
            self._on_delivery(forward, failure.args[0])

    def close(self) -> None:
        self._closed = True
        for thread in self._threads:
            thread.join(1)

    def _producer(self, forward: Forward) -> Producer:
        if not forward.refusals:
            return self._batching
        # The broker refuses a whole batch if it is too large. So a second try goes in a batch of its own,
        # compressed as much as possible.
        if self._unbatched is None:
            self._unbatched = self._start(batch_num_messages=1, compression_type="zstd", compression_level=9)
        return self._unbatched

    def _start(self, **settings: Any) -> Producer:
        producer = self._clients.producer(**settings)
        self._threads.append(self._spawn("writer", partial(self._poll, producer)))
        return producer

    def _poll(self, producer: Producer) -> None:
        while not self._closed:
            heartbeat(_STUCK_AFTER)
            try:
                producer.poll(0.2)
            except KafkaException as failure:
                _raise_if_fatal(failure.args[0])
                raise
        # The next owner of their partitions repeats the forwards that are still queued, so drop these copies.
        producer.purge(blocking=False)

    def _on_delivery(self, forward: Forward, error: KafkaError | None, message: Any = None) -> None:
        if error is None:
            stored_at = Origin(forward.topic, message.partition(), message.offset(), message.timestamp()[1])
            self._acknowledged(forward, stored_at)
        elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            self._refused(forward, str(explain(error, f"write to {forward.topic}")), False)
        else:
            self._refused(forward, error.str(), error.code() in _TOO_LARGE)


def _raise_if_fatal(error: KafkaError) -> None:
    if error.fatal() or error.code() == KafkaError._FATAL:
        # Kafka gives no producer id to a user who is not allowed to write to any topic.
        denied = "authorization failed" in error.str().lower()
        cure = "Grant the ACLs that `redrive topics plan` lists" if denied else "A restart builds a new one"
        raise RedriveError(f"The Kafka producer has failed for good: {error.str()}. {cure}.")
