"""Runs the broker for `redrive demo` and `redrive dev`.

It is librdkafka's mock cluster. It listens on loopback and keeps only 5 MiB per partition.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confluent_kafka import Producer

from redrive.config.client import KafkaSettings
from redrive.config.model import Config


@contextmanager
def embedded_broker(topics: Iterable[str] = ()) -> Iterator[str]:
    """Start a broker with the given topics, and yield its address.

    The broker runs inside a producer, and stops when that producer is released.
    """
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    broker = next(iter(host.list_topics(timeout=10).brokers.values()))
    for topic in topics:
        host.list_topics(topic, timeout=10)
    yield f"{broker.host}:{broker.port}"


def on_embedded(config: Config, address: str) -> Config:
    """Return a copy of `config` for the embedded broker, without its Kafka properties and Redis URL."""
    # With the classic group protocol, this broker takes seconds to let a member join.
    kafka = KafkaSettings({"bootstrap.servers": address, "consumer": {"group.protocol": "consumer"}})
    idempotency = config.idempotency and config.idempotency.model_copy(update={"redis_url": None})
    return config.model_copy(update={"kafka": kafka, "idempotency": idempotency, "create_topics": True})
