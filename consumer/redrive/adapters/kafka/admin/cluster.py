"""Questions and requests to the Kafka cluster. Every failure is a `RedriveError` that names its cause."""

import time
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType, TopicMetadata
from confluent_kafka.cimpl import NewTopic

from redrive.adapters.kafka.admin.client_pool import ClientPool
from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.errors import (
    COORDINATOR_MOVING,
    TIMEOUT,
    TOPIC_SPREADING,
    explain,
    explained,
    failed_with,
    refusal,
    result,
    retry_while,
    unreachable_message,
)
from redrive.core.model.errors import RedriveError

PartitionRef = tuple[str, int]
"""A topic and a partition."""


@dataclass(frozen=True)
class Topic:
    name: str
    id: str
    partitions: int
    replicas: int

    @property
    def refs(self) -> list[PartitionRef]:
        return [(self.name, number) for number in range(self.partitions)]


class OffsetRange(NamedTuple):
    """The offsets that a partition holds, from `first` up to `end`."""

    first: int
    end: int


class Cluster:
    def __init__(self, clients: Clients) -> None:
        """Connects, and raises if it cannot."""
        clients.check()
        clients.require_tokens()
        self.clients = clients
        self._pool = ClientPool()
        # The embedded broker answers few admin requests, and makes topics when they are first named.
        self.embedded = self._connect().startswith("mockCluster")

    def close(self) -> None:
        self._pool.close()

    def topic_names(self) -> set[str]:
        return set(self._metadata())

    def topics(self, names: Iterable[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        wanted, found = list(set(names)), {}
        if self.embedded or not wanted:
            known = self._metadata()
            return {name: Topic(name, "", len(known[name].partitions), 1) for name in wanted if name in known}
        with self._asking() as admin:
            for name, future in admin.describe_topics(
                TopicCollection(wanted), request_timeout=TIMEOUT
            ).items():
                if topic := result(future, f"describe the topic {name}", KafkaError.UNKNOWN_TOPIC_OR_PART):
                    replicas = len(topic.partitions[0].replicas)
                    found[name] = Topic(name, str(topic.topic_id), len(topic.partitions), replicas)
        return found

    def settings(self, names: Iterable[str]) -> dict[str, dict[str, str]]:
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in set(names)]
        if self.embedded or not resources:
            return {resource.name: {} for resource in resources}
        settings = {}
        with self._asking() as admin:

            def ask(resource: ConfigResource) -> "Future[Any]":
                return admin.describe_configs([resource], request_timeout=TIMEOUT)[resource]

            for resource, future in admin.describe_configs(resources, request_timeout=TIMEOUT).items():
                if failed_with(future, TOPIC_SPREADING):
                    future = retry_while(partial(ask, resource), TOPIC_SPREADING)
                entries = result(future, f"read the settings of the topic {resource.name}")
                settings[resource.name] = {name: entry.value for name, entry in entries.items()}
        return settings

    def create(self, name: str, partitions: int, replicas: int, settings: Mapping[str, str]) -> None:
        if self.embedded:
            self.clients.producer(allow_auto_create_topics=True).list_topics(name, TIMEOUT)
            return
        request = NewTopic(name, partitions, replicas, config=dict(settings))
        with self._asking() as admin:
            future = admin.create_topics([request], request_timeout=3 * TIMEOUT)[name]
            # Another replica may be starting at the same moment.
            result(future, f"create the topic {name}", KafkaError.TOPIC_ALREADY_EXISTS)

    def offset_ranges(
        self, refs: Iterable[PartitionRef], *, committed: bool = False
    ) -> dict[PartitionRef, OffsetRange]:
        """If `committed`, a span ends before the first open transaction."""
        wanted = list(refs)
        isolation = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        firsts = self._offsets(wanted, OffsetSpec.earliest(), isolation)  # type: ignore[no-untyped-call]
        ends = self._offsets(wanted, OffsetSpec.latest(), isolation)  # type: ignore[no-untyped-call]
        return {ref: OffsetRange(firsts[ref], ends[ref]) for ref in wanted}

    def commits(self, group: str, refs: Iterable[PartitionRef]) -> dict[PartitionRef, tuple[int, str | None]]:
        """The offset and metadata of each place at which the group has committed."""
        partitions = [TopicPartition(*ref) for ref in refs]
        if not partitions:
            return {}
        action = f"read the offsets of the group {group}"
        with explained(action):
            found = retry_while(partial(self._committed, group, partitions), COORDINATOR_MOVING).result()
        for commit in found:
            if commit.error:
                raise explain(commit.error, f"{action} on {commit.topic}")
        return {
            (each.topic, each.partition): (each.offset, each.metadata) for each in found if each.offset >= 0
        }

    def members(self, group: str) -> int | None:
        """`None` if Kafka does not tell, as for a group of the `consumer` protocol."""
        if self.embedded:
            return None
        with self._asking() as admin, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            try:
                # Its successor, describe_consumer_groups, can abort the process when a broker dies under it.
                listed = admin.list_groups(group, timeout=3)
            except KafkaException:
                return None
        if any(each.error or each.state == "Dead" for each in listed):
            return None
        return sum(len(each.members) for each in listed)

    def delete_below(self, ref: PartitionRef, offset: int) -> None:
        if self.embedded:
            raise RedriveError("The embedded broker cannot delete records. Discard them instead.")
        with self._asking() as admin:
            for future in admin.delete_records(
                [TopicPartition(*ref, offset)], request_timeout=3 * TIMEOUT
            ).values():
                result(future, f"delete records from {ref[0]}")

    def _asking(self) -> AbstractContextManager[AdminClient]:
        return self._pool.borrow("admin", self.clients.admin)

    def _looking_into(self, group: str) -> AbstractContextManager[Consumer]:
        """A consumer that never joins.

        An admin client crashes the process when a request for offsets is answered with NOT_COORDINATOR.
        """
        # With read_committed, the answer would wait for transactions that hold offsets.
        fixed: dict[str, Any] = {"group_instance_id": None, "isolation_level": "read_uncommitted"}
        return self._pool.borrow(f"group {group}", partial(self.clients.consumer, group, **fixed))

    def _committed(self, group: str, partitions: list[TopicPartition]) -> "Future[Any]":
        answer: Future[Any] = Future()
        try:
            with self._looking_into(group) as consumer:
                answer.set_result(consumer.committed(partitions, timeout=TIMEOUT))
        except KafkaException as failure:
            answer.set_exception(failure)
        return answer

    def _metadata(self) -> dict[str, TopicMetadata]:
        with self._asking() as admin, explained("list topics"):
            return admin.list_topics(timeout=TIMEOUT).topics

    def _offsets(
        self, refs: list[PartitionRef], spec: Any, isolation: IsolationLevel
    ) -> dict[PartitionRef, int]:
        if not refs:
            return {}
        request = {TopicPartition(*ref): spec for ref in refs}
        with self._asking() as admin:
            futures = admin.list_offsets(request, isolation_level=isolation, request_timeout=TIMEOUT)
            return {
                (ref.topic, ref.partition): result(future, f"read the offsets of {ref.topic}").offset
                for ref, future in futures.items()
            }

    def _connect(self) -> str:
        deadline = time.monotonic() + TIMEOUT
        with self._asking() as admin:
            while True:
                try:
                    return admin.list_topics(timeout=2).cluster_id or ""
                except KafkaException:
                    admin.poll(0)
                error = self.clients.last_error
                if error and (refused := refusal(self.clients, error)):
                    raise RedriveError(refused)
                if time.monotonic() > deadline:
                    raise RedriveError(
                        unreachable_message(self.clients, error.str() if error else "no answer")
                    )
