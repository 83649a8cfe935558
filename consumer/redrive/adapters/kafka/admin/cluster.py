"""Sends admin requests to the Kafka cluster."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourceType,
    TopicMetadata,
)
from confluent_kafka.cimpl import NewTopic

from redrive.adapters.kafka.admin.members import Group, GroupDescriber
from redrive.adapters.kafka.clients import ClientPool, Clients
from redrive.adapters.kafka.errors import (
    COORDINATOR_NOT_READY,
    TIMEOUT,
    TOPIC_NOT_PROPAGATED,
    auth_failure_message,
    explain,
    explained,
    retry_while,
    unreachable_message,
)
from redrive.core.model.errors import RedriveError

PartitionRef = tuple[str, int]
"""A topic name and a partition number."""

_REFUSED_SETTINGS = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)

_MAX_TIMESTAMP = 2**63 - 1


@dataclass(frozen=True)
class Topic:
    """An existing topic. `id` changes if the topic is recreated, and is empty on the embedded broker."""

    name: str
    id: str
    partitions: int
    replicas: int

    @property
    def refs(self) -> list[PartitionRef]:
        """A reference to each of the topic's partitions."""
        return [(self.name, number) for number in range(self.partitions)]


class OffsetRange(NamedTuple):
    """A range of offsets in a partition. It includes `first` and excludes `end`."""

    first: int
    end: int


class Cluster:
    """Inspects and manages topics, offsets and groups. A failed request raises RedriveError."""

    def __init__(self, clients: Clients) -> None:
        """Check the client properties and connect. Raises RedriveError if either fails."""
        clients.check()
        clients.require_tokens()
        self.clients = clients
        self._pool = ClientPool()
        self._groups = GroupDescriber(clients.admin_settings)
        # The embedded broker supports few admin requests, and creates a topic on its first use.
        self.embedded = self._connect().startswith("mockCluster")

    def close(self) -> None:
        """Close the pooled clients."""
        self._groups.close()
        self._pool.close()

    def topic_names(self) -> set[str]:
        """The name of every topic that this client may see."""
        return set(self._metadata())

    def topics(self, names: Iterable[str]) -> dict[str, Topic]:
        """Describe the named topics. Topics that do not exist are omitted."""
        wanted, found = list(set(names)), {}
        if not wanted:
            return {}
        if self.embedded:
            known = self._metadata()
            return {name: Topic(name, "", len(known[name].partitions), 1) for name in wanted if name in known}
        with self._admin_client() as admin:
            futures = admin.describe_topics(TopicCollection(wanted), request_timeout=TIMEOUT)
            for name, future in futures.items():
                with explained(f"describe the topic {name}", KafkaError.UNKNOWN_TOPIC_OR_PART):
                    topic = future.result()
                    # A partition that is being reassigned lists both its old and its new replicas.
                    replicas = min(len(partition.replicas) for partition in topic.partitions)
                    found[name] = Topic(name, str(topic.topic_id), len(topic.partitions), replicas)
        return found

    def topic_ids(self, names: Iterable[str]) -> dict[str, str]:
        """Return the id of each of the named topics that exists."""
        return {name: topic.id for name, topic in self.topics(names).items()}

    def settings(self, names: Iterable[str]) -> dict[str, dict[str, str]]:
        """Return the config of each named topic. On the embedded broker, every config is empty."""
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in set(names)]
        if self.embedded or not resources:
            return {resource.name: {} for resource in resources}

        def describe() -> dict[str, dict[str, str]]:
            settings = {}
            for resource, future in admin.describe_configs(resources, request_timeout=TIMEOUT).items():
                with explained(f"read the settings of the topic {resource.name}"):
                    entries = future.result()
                settings[resource.name] = {name: entry.value for name, entry in entries.items()}
            return settings

        with self._admin_client() as admin:
            return retry_while(describe, TOPIC_NOT_PROPAGATED)

    def create(
        self, name: str, partitions: int, replicas: int, settings: Mapping[str, str], cure: str = ""
    ) -> None:
        """Create a topic. It is not an error if the topic already exists. `cure` is for refused settings."""
        if self.embedded:
            self.clients.producer(allow_auto_create_topics=True).list_topics(name, TIMEOUT)
            return
        request = NewTopic(name, partitions, replicas, config=dict(settings))
        with self._admin_client() as admin:
            future = admin.create_topics([request], request_timeout=3 * TIMEOUT)[name]
            if cause := _refusal(future):
                sent = " ".join(f"{key}={value}" for key, value in settings.items()) or "no settings"
                cure = (
                    f"Change a setting in topic_settings, or write null there to leave it out. {cure}".strip()
                )
                raise RedriveError(f"Cannot create the topic {name}: {cause}. Redrive sent {sent}. {cure}")
            # Another replica of the service may be creating the same topic at this moment.
            with explained(f"create the topic {name}", KafkaError.TOPIC_ALREADY_EXISTS):
                future.result()

    def alter(self, topic: str, name: str, value: str, cure: str) -> None:
        """Change one setting of a topic. `cure` is for a refused value."""
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        with self._admin_client() as admin, explained(f"change the settings of the topic {topic}"):
            future = admin.incremental_alter_configs([resource], request_timeout=TIMEOUT)[resource]
            if cause := _refusal(future):
                raise RedriveError(f"Cannot set {name}={value} on {topic}: {cause}. {cure}")
            future.result()

    def offset_ranges(
        self, refs: Iterable[PartitionRef], *, committed: bool = False
    ) -> dict[PartitionRef, OffsetRange]:
        """Return the range of offsets that each partition holds.

        If `committed` is true, each range ends before the partition's first open transaction.
        """
        wanted = list(refs)
        isolation = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        firsts = self._list_offsets(wanted, OffsetSpec.earliest(), isolation)  # type: ignore[no-untyped-call]
        ends = self._list_offsets(wanted, OffsetSpec.latest(), isolation)  # type: ignore[no-untyped-call]
        # While brokers restart, the client can give a negative offset and no error. It would look like an
        # empty partition, whose keys are all free and whose commit is past the end.
        if unknown := [ref for ref in wanted if min(firsts[ref], ends[ref]) < 0]:
            raise RedriveError(f"Kafka has no offsets for {unknown[0][0]} yet. Try again in a moment.")
        return {ref: OffsetRange(firsts[ref], ends[ref]) for ref in wanted}

    def ranges_between(
        self, offset_ranges: Mapping[PartitionRef, OffsetRange], since: int, until: int | None = None
    ) -> dict[PartitionRef, OffsetRange]:
        """Narrow each range to start at its first record from `since` on, and to end at that from `until` on.

        Times are in epoch milliseconds. The embedded broker cannot search by time, so its ranges stay whole.
        """
        if self.embedded:
            return dict(offset_ranges)

        def first_from(time: int | None) -> dict[PartitionRef, int]:
            found = {}
            if time is not None:
                spec = OffsetSpec.for_timestamp(min(max(time, 0), _MAX_TIMESTAMP))
                found = self._list_offsets(list(offset_ranges), spec, IsolationLevel.READ_UNCOMMITTED)
            return {
                ref: min(max(found[ref], first), end) if found.get(ref, -1) >= 0 else end
                for ref, (first, end) in offset_ranges.items()
            }

        firsts, ends = first_from(since), first_from(until)
        return {ref: OffsetRange(firsts[ref], ends[ref]) for ref in offset_ranges}

    def commits(self, group: str, refs: Iterable[PartitionRef]) -> dict[PartitionRef, tuple[int, str | None]]:
        """Return the group's committed offset and metadata for each partition that has a commit."""
        partitions = [TopicPartition(*ref) for ref in refs]
        if not partitions:
            return {}
        action = f"read the offsets of the group {group}"
        found = retry_while(partial(self._fetch_committed, group, partitions, action), COORDINATOR_NOT_READY)
        for commit in found:
            if commit.error:
                raise explain(commit.error, f"{action} on {commit.topic}")
        return {
            (each.topic, each.partition): (each.offset, each.metadata) for each in found if each.offset >= 0
        }

    def members(self, group: str) -> int | None:
        """Return the number of members in the group, or None if Kafka does not report it."""
        found = self.describe_group(group)
        return None if found is None else len(found.members)

    def describe_group(self, group: str) -> Group | None:
        """Return the group's members and assignor, or None if Kafka does not report them."""
        return None if self.embedded else self._groups.describe(group)

    def delete_below(self, ref: PartitionRef, offset: int) -> None:
        """Delete the partition's records before `offset`. The embedded broker does not support this."""
        if self.embedded:
            raise RedriveError("The embedded broker cannot delete records. Discard them instead.")
        with self._admin_client() as admin, explained(f"delete records from {ref[0]}"):
            [future] = admin.delete_records(
                [TopicPartition(*ref, offset)], request_timeout=3 * TIMEOUT
            ).values()
            future.result()

    def _admin_client(self) -> AbstractContextManager[AdminClient]:
        return self._pool.borrow("admin", self.clients.admin)

    def _fetch_committed(self, group: str, partitions: list[TopicPartition], action: str) -> Any:
        """Read the group's offsets with a consumer that does not join the group.

        An admin client cannot be used. It crashes the process if an offset request gets NOT_COORDINATOR.
        """
        # With read_committed, the request would wait for open transactions that include offset commits.
        fixed: dict[str, Any] = {"group_instance_id": None, "isolation_level": "read_uncommitted"}
        make = partial(self.clients.consumer, group, **fixed)
        with explained(action), self._pool.borrow(f"group {group}", make) as consumer:
            # If an ACL hides the group's coordinator, the request only times out, and `poll` gives the cause.
            for timeout in (1, TIMEOUT):
                try:
                    return consumer.committed(partitions, timeout=timeout)
                except KafkaException as failure:
                    error = failure.args[0]
                while (event := consumer.poll(0)) is not None:
                    if (cause := event.error()) and cause.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                        raise KafkaException(cause)
            raise KafkaException(error)

    def _metadata(self) -> dict[str, TopicMetadata]:
        with self._admin_client() as admin, explained("list topics"):
            return admin.list_topics(timeout=TIMEOUT).topics

    def _list_offsets(
        self, refs: list[PartitionRef], spec: Any, isolation: IsolationLevel
    ) -> dict[PartitionRef, int]:
        if not refs:
            return {}
        request = {TopicPartition(*ref): spec for ref in refs}
        with self._admin_client() as admin:
            futures = admin.list_offsets(request, isolation_level=isolation, request_timeout=TIMEOUT)
            found = {}
            for ref, future in futures.items():
                with explained(f"read the offsets of {ref.topic}"):
                    found[ref.topic, ref.partition] = future.result().offset
            return found

    def _connect(self) -> str:
        """Wait for a broker to answer, and return the cluster id."""
        deadline = time.monotonic() + TIMEOUT
        with self._admin_client() as admin:
            while True:
                try:
                    return admin.list_topics(timeout=2).cluster_id or ""
                except KafkaException:
                    admin.poll(0)
                error = self.clients.last_error
                if error and (message := auth_failure_message(self.clients, error)):
                    raise RedriveError(message)
                if time.monotonic() > deadline:
                    raise RedriveError(
                        unreachable_message(self.clients, error.str() if error else "no answer")
                    )


def _refusal(future: "Future[Any]") -> str | None:
    """Return Kafka's reason, if it has refused a topic's settings."""
    failure = future.exception()
    if isinstance(failure, KafkaException) and failure.args[0].code() in _REFUSED_SETTINGS:
        return str(failure.args[0].str().rstrip("."))
    return None
