"""Membership of a group, used as a lock on partitions and as a place to show progress."""

from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from redrive.adapters.kafka.admin.cluster import Cluster, PartitionRef
from redrive.adapters.kafka.errors import Denied, explain


class Membership:
    """Partitions change hands only inside `poll`."""

    def __init__(self, cluster: Cluster, group: str, topics: list[str]) -> None:
        self.owned: set[PartitionRef] = set()
        self.assignments = 0
        self.settled = False
        """Whether the last thing that happened was an assignment."""
        self._group = group
        self._eager = not cluster.embedded
        # A short session, because the next replay waits this long for one that was killed.
        classic = {"group_protocol": "classic", "partition_assignment_strategy": "range"}
        timing = {"session_timeout_ms": 10_000, "heartbeat_interval_ms": 500, "max_poll_interval_ms": 300_000}
        fixed: dict[str, Any] = {} if cluster.embedded else classic | timing | {"group_remote_assignor": None}
        self._consumer = cluster.clients.consumer(group, group_instance_id=None, **fixed)
        self._consumer.subscribe(topics, on_assign=self._assigned, on_revoke=self._revoked)

    def poll(self, timeout: float = 0) -> None:
        message = self._consumer.poll(timeout)
        error = message.error() if message is not None else None
        if error and error.code() != KafkaError._PARTITION_EOF:
            problem = explain(error, f"join the group {self._group}")
            if isinstance(problem, Denied) or error.fatal():
                raise problem

    def commit(self, ref: PartitionRef, offset: int) -> None:
        # The offset is only for show: the ledger is what a replay resumes from.
        with suppress(KafkaException):
            self._consumer.commit(offsets=[TopicPartition(*ref, offset)], asynchronous=False)

    def close(self) -> None:
        self._consumer.close()

    def _assigned(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        self.owned |= {(each.topic, each.partition) for each in partitions}
        self.assignments += 1
        self.settled = True
        consumer.pause(partitions)

    def _revoked(self, _consumer: Any, partitions: list[TopicPartition]) -> None:
        self.owned -= {(each.topic, each.partition) for each in partitions}
        self.assignments += 1
        self.settled = not self._eager
