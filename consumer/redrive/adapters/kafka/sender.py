"""Writes records for commands, which wait for the broker's answers."""

from confluent_kafka import KafkaError

from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.cluster import explain, explained
from redrive.core.record import RawHeaders

_MOST_UNANSWERED = 5000


class Sender:
    def __init__(self, clients: Clients) -> None:
        self.acknowledged = 0
        self._producer = clients.producer()
        self._refusal: tuple[KafkaError, str] | None = None

    def send(self, topic: str, key: bytes | None, value: bytes | None, headers: RawHeaders = ()) -> None:
        with explained(f"write to {topic}"):
            self._producer.produce(topic, value, key, headers=list(headers), on_delivery=self._answered)
        if len(self._producer) >= _MOST_UNANSWERED:
            self.flush()

    def flush(self) -> None:
        """Returns once the broker has acknowledged everything, and raises if it has refused anything."""
        with explained("write"):
            self._producer.flush()
        if self._refusal:
            error, topic = self._refusal
            raise explain(error, f"write to {topic}")

    def _answered(self, error: KafkaError | None, message: object) -> None:
        if error is None:
            self.acknowledged += 1
        else:
            self._refusal = self._refusal or (error, message.topic())  # type: ignore[attr-defined]
