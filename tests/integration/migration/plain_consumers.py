"""Consumers written with the three plain clients, as a team would have them before it moves to Redrive.

Each keeps its client's defaults for the assignor, auto-commit and `auto.offset.reset`, which is `latest`.
"""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import aiokafka
import confluent_kafka
import kafka as kafka_python


def with_confluent_kafka(kafka, handle, stop, **settings):
    timing = {"heartbeat.interval.ms": 200, "auto.commit.interval.ms": 200}
    consumer = confluent_kafka.Consumer(kafka.client | {"group.id": kafka.group} | timing | settings)
    consumer.subscribe([kafka.topic])
    while not stop.is_set():
        if (record := consumer.poll(0.05)) is not None:
            assert record.error() is None
            handle(record.value())
    consumer.close()


def with_aiokafka(kafka, handle, stop, **settings):
    async def consume():
        async with aiokafka.AIOKafkaConsumer(kafka.topic, **_settings(kafka), **settings) as consumer:
            while not stop.is_set():
                for records in (await consumer.getmany(timeout_ms=50)).values():
                    for record in records:
                        handle(record.value)

    asyncio.run(consume())


def with_kafka_python(kafka, handle, stop, **settings):
    consumer = kafka_python.KafkaConsumer(**_settings(kafka), **settings)
    # This client notes a topic's partitions only if it has subscribed when their metadata arrives. If it
    # notes them after it has joined, it joins again. A poll that times out during that second join leaves it
    # unfinished for good: the client sends no heartbeats, and refuses its own commits.
    consumer.subscribe([kafka.topic])
    consumer.partitions_for_topic(kafka.topic)
    while not stop.is_set():
        # A join that ends between two polls is started again, so a poll must be long enough to hold one.
        for records in consumer.poll(timeout_ms=1000).values():
            for record in records:
                handle(record.value)
    consumer.close()


def _settings(kafka):
    timing = {"heartbeat_interval_ms": 200, "auto_commit_interval_ms": 200}
    return {"bootstrap_servers": kafka.address, "group_id": kafka.group, **timing}


CLIENTS = {
    "confluent-kafka": with_confluent_kafka,
    "aiokafka": with_aiokafka,
    "kafka-python": with_kafka_python,
}


class PlainConsumer:
    """Runs one of `CLIENTS` on a thread during a `with` block. `ids` lists the records that it handled."""

    def __init__(self, client, kafka, **settings):
        self.ids = []
        self._stop = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._run = lambda: CLIENTS[client](kafka, self._handle, self._stop, **settings)

    def __enter__(self):
        self._ended = self._thread.submit(self._run)
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._stop.set()
        self._ended.result(30)
        self._thread.shutdown()

    def _handle(self, value):
        self.ids.append(json.loads(value)["id"])
