"""Arroyo, set up for at-least-once as its docs advise: the last step commits offsets once a second."""

import json
import time

from arroyo.backends.kafka import KafkaConsumer, build_kafka_consumer_configuration
from arroyo.commit import ONCE_PER_SECOND
from arroyo.processing import StreamProcessor
from arroyo.processing.strategies import CommitOffsets, ProcessingStrategyFactory, RunTask, RunTaskInThreads
from arroyo.processing.strategies.batching import BatchStep
from arroyo.types import Topic
from meter import BATCH, FETCHING, SPEC, Meter

meter = Meter()


def handle(message):
    json.loads(message.payload.value)
    meter.add()


def handle_batch(message):
    meter.add(len([json.loads(each.payload.value) for each in message.payload]))


def handle_slowly(message):
    json.loads(message.payload.value)
    time.sleep(0.01)


class Chain(ProcessingStrategyFactory):
    def create_with_partitions(self, commit, partitions):
        last = CommitOffsets(commit)
        if SPEC["work"] == "nothing":
            return RunTask(handle, last)
        if SPEC["work"] == "batch":
            return BatchStep(BATCH, 0.05, RunTask(handle_batch, last))
        # The consumer sleeps while the strategy is full, so enough tasks must be queued to keep the threads
        # busy.
        threads = SPEC["concurrency"]
        return RunTaskInThreads(handle_slowly, threads, 16 * threads, RunTask(lambda _: meter.add(), last))


def main():
    settings = build_kafka_consumer_configuration(
        {}, SPEC["group"], auto_offset_reset="earliest", bootstrap_servers=[SPEC["address"]]
    )
    StreamProcessor(KafkaConsumer(settings | FETCHING), Topic(SPEC["topic"]), Chain(), ONCE_PER_SECOND).run()


if __name__ == "__main__":
    main()
