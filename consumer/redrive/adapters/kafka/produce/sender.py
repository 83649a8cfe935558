"""Writes records for commands, which wait for the broker's answers."""

from collections.abc import Callable
from functools import partial

from confluent_kafka import KafkaError

from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.errors import explain, explained
from redrive.core.model.record import RawHeaders

_MOST_UNANSWERED = 5000


class Sender:
    def __init__(self, clients: Clients) -> None:
        self.acknowledged = 0
        self._producer = clients.producer()
        self._refusal: tuple[KafkaError, str] | None = None

    def send(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        headers: RawHeaders = (),
        acknowledged: Callable[[], None] | None = None,
    ) -> None:
        answered = partial(self._answered, topic, acknowledged)
        produce = partial(
            self._producer.produce, topic, value, key, headers=list(headers), on_delivery=answered
        )
        with explained(f"write to {topic}"):
            try:
                produce()
            except BufferError:
                self.flush()
                produce()
        if len(self._producer) >= _MOST_UNANSWERED:
            self.flush()

    def flush(self) -> None:
        """Returns once the broker has acknowledged everything, and raises if it has refused anything."""
        with explained("write"):
            self._producer.flush()
        if self._refusal:
            error, topic = self._refusal
            raise explain(error, f"write to {topic}")

    def _answered(
        self, topic: str, acknowledged: Callable[[], None] | None, error: KafkaError | None, _message: object
    ) -> None:
        if error is not None:
            self._refusal = self._refusal or (error, topic)
            return
        self.acknowledged += 1
        if acknowledged:
            acknowledged()
