"""A broker for `demo` and `dev`: librdkafka's mock cluster, on loopback. It keeps 5 MiB a partition."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confluent_kafka import Producer

from redrive.config.client import KafkaSettings
from redrive.config.model import Config


@contextmanager
def embedded_broker(topics: Iterable[str] = ()) -> Iterator[str]:
    """Yields the broker's address. It lives as long as the client that hosts it."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    broker = next(iter(host.list_topics(timeout=10).brokers.values()))
    for topic in topics:
        host.list_topics(topic, timeout=10)
    yield f"{broker.host}:{broker.port}"


def on_embedded(config: Config, address: str) -> Config:
    """The same service, without the settings that were meant for a real cluster."""
    # Under the classic protocol, this broker takes seconds to let a member join.
    kafka = KafkaSettings({"bootstrap.servers": address, "consumer": {"group.protocol": "consumer"}})
    idempotency = config.idempotency and config.idempotency.model_copy(update={"redis_url": None})
    return config.model_copy(update={"kafka": kafka, "idempotency": idempotency, "create_topics": True})
