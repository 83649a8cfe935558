"""Reads and writes Kafka with the plain client, independently of the code under test."""

import json
import subprocess
import uuid
from concurrent.futures import wait
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
)

from redrive import Config
from redrive.adapters.kafka.admin.members import GroupDescriber
from tests.support import forking
from tests.support.waiting import wait_until

LEVELS = ["retry-fast", "retry-medium", "retry-slow", "retry-very-slow"]
WAITING = "retry-waiting"
# Each level costs a topic and a consumer group. These two give each category of error as many attempts as
# the default four do.
TWO_LEVELS = [{"delay": "50ms"}, {"delay": "50ms", "max_attempts": 7}]
FOUR_LEVELS = [{"delay": "50ms"}] * 4
# A short session expires by itself on a busy host. Only a test that waits for an expiry sets one. A longer
# one would be costly, because a consumer that stops while it joins delays its group for a whole session.
LONG_SESSION = {"heartbeat.interval.ms": 300, "session.timeout.ms": 20_000}
_NO_COORDINATOR = {
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError._TIMED_OUT,
    KafkaError._WAIT_COORD,
}


def redrive(*arguments, stdin=None, cwd=None, env=None):
    """Runs the `redrive` command and waits for it to exit. `env` or `--help` gets a new interpreter."""
    if env is None and "--help" not in arguments and forking.can_fork():
        return forking.run(arguments, stdin, cwd, timeout=120)
    command = [*forking.COMMAND, *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, cwd=cwd, env=env, timeout=120)


@dataclass
class StoredRecord:
    key: bytes | None
    value: bytes | None
    headers: list
    partition: int
    offset: int
    timestamp: int

    def __getitem__(self, name):
        """Returns the text of the header `redrive-<name>`."""
        return dict(self.headers)[f"redrive-{name}"].decode()

    @property
    def is_checkpoint(self):
        return ("redrive-group", b"redrive\tcheckpoint") in self.headers

    @property
    def own_headers(self):
        """The producer's headers, which come before Redrive's header block."""
        names = [name for name, _ in self.headers]
        return self.headers[: len(names) - 1 - names[::-1].index("redrive-version")]


class Kafka:
    """A test's access to a broker, with unique names for the test's topics and group."""

    def __init__(self, address, **client):
        self.address = address
        self.client = {"bootstrap.servers": address, "log_level": 0, **client}
        self.admin = AdminClient(self.client | {"allow.auto.create.topics": False})
        self.topic = f"t{uuid.uuid4().hex[:10]}"
        self.group = f"g{uuid.uuid4().hex[:10]}"
        self.dlq = f"{self.topic}-dlq"
        self.fast = f"{self.topic}-retry-fast"
        self.waiting = f"{self.topic}-{WAITING}"
        self._created = set()
        self._checkpoints = {}
        self._offset_consumers = {}
        self._groups = GroupDescriber(self.client)

    def settings(self, **changes):
        """Returns the settings of a service on this test's topic, with short retry delays.

        The adaptive breaker is off, because it would hold the many tests that send only failing messages.
        `breaker=None` leaves the setting out.
        """
        breaker = changes.pop("breaker", {"adaptive": False})
        kafka = {"bootstrap.servers": self.address, **LONG_SESSION, **changes.pop("kafka", {})}
        if kafka.get("group.protocol") == "consumer":
            del kafka["heartbeat.interval.ms"], kafka["session.timeout.ms"]
        return {
            "group": self.group,
            "topics": [self.topic],
            "kafka": kafka,
            "retry_levels": TWO_LEVELS,
            **({} if breaker is None else {"breaker": breaker}),
            **changes,
        }

    def config(self, handler=None, **changes):
        return Config(handler=handler, **self.settings(**changes))

    def create(self, topic=None, partitions=1, replicas=1, **settings):
        """Creates a topic. Underscores in the names of `settings` become dots."""
        topic = topic or self.topic
        request = NewTopic(topic, partitions, replicas, config=_dotted(settings))
        self.admin.create_topics([request])[topic].result()
        self._created.add(topic)
        wait_until(lambda: self._ends_if_known(topic))

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: topic not in self.topics())
        self._checkpoints.pop(topic, None)

    def clean_up(self):
        """Deletes the test's topics, because every topic slows each later listing, and closes the clients."""
        self._groups.close()
        for consumer in self._offset_consumers.values():
            consumer.close()
        names = self.topic, self.group
        if own := [each for each in self.topics() if each in self._created or each.startswith(names)]:
            wait(self.admin.delete_topics(own).values())

    def alter(self, topic, **settings):
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in _dotted(settings).items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result()
        wait_until(lambda: _dotted(settings).items() <= self.describe(topic).items())

    def describe(self, topic):
        resource = ConfigResource("topic", topic)
        return {
            name: entry.value
            for name, entry in self.admin.describe_configs([resource])[resource].result().items()
        }

    def topics(self):
        return self.admin.list_topics(timeout=30).topics

    def producer(self, **settings):
        defaults = {
            "enable.idempotence": True,
            "message.max.bytes": 100_000_000,
            "partitioner": "murmur2_random",
        }
        return Producer(self.client | defaults | {"queue.buffering.max.messages": 0} | _dotted(settings))

    def send(self, *values, topic=None, **fields):
        self.send_all(({"value": value, **fields} for value in values), topic=topic)

    def send_all(self, records, topic=None, **settings):
        """Produces records, each given as keyword arguments for `produce`.

        A value that is neither bytes nor None is encoded as JSON.
        """
        producer, errors = self.producer(**settings), []
        for record in records:
            value = record["value"]
            value = value if value is None or isinstance(value, bytes) else json.dumps(value)
            fields = record | {"value": value}
            producer.produce(topic or self.topic, **fields, on_delivery=lambda error, _: errors.append(error))
        producer.flush()
        assert not any(errors), next(filter(None, errors))

    def transact(self, *records, topic=None, abort=False):
        topic = topic or self.topic
        producer, before = self.producer(transactional_id=uuid.uuid4().hex), self.count(topic)
        producer.init_transactions()
        producer.begin_transaction()
        for record in records:
            producer.produce(topic, **record)
        producer.flush()
        (producer.abort_transaction if abort else producer.commit_transaction)()
        # The broker writes the transaction marker after it has answered.
        wait_until(lambda: self.count(topic) > before + len(records))

    def ends(self, topic):
        """Returns each partition's end offset. Raises KeyError if the topic does not exist."""
        if not (request := dict.fromkeys(self._partitions(topic), OffsetSpec.latest())):
            raise KeyError(topic)
        return {
            each.partition: found.result().offset for each, found in self.admin.list_offsets(request).items()
        }

    def count(self, topic):
        """Returns how many offsets of the topic are used, other than by checkpoint records."""
        return self._count_from({}, topic)

    def _count_from(self, starts, topic):
        ends = self._ends_if_known(topic)
        searched, found = self._checkpoints.get(topic, ({}, set()))
        if "-retry-" in topic and (
            new := {n: searched.get(n, 0) for n in ends if ends[n] > searched.get(n, 0)}
        ):
            found = found | {
                (each.partition, each.offset) for each in self._scan(topic, new) if each.is_checkpoint
            }
            self._checkpoints[topic] = ends, found
        passed = sum(starts.get(number, 0) <= offset < ends.get(number, 0) for number, offset in found)
        return sum(ends.values()) - sum(starts.values()) - passed

    def read(self, topic, at_least=0, *, checkpoints=False):
        """Waits for `at_least` records, then returns all. Checkpoint records are left out by default."""
        wait_until(
            lambda: self.count(topic) >= at_least, explain=lambda: f"{topic} holds {self.count(topic)}"
        )
        records = self._scan(topic, dict.fromkeys(self.ends(topic), -2))
        return [each for each in records if checkpoints or not each.is_checkpoint]

    def _scan(self, topic, starts):
        reading = set(starts)
        settings = {"group.id": "reader", "enable.partition.eof": True, "enable.auto.commit": False}
        settings["auto.offset.reset"] = "earliest"
        consumer = Consumer(self.client | settings | {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 5})
        consumer.assign([TopicPartition(topic, *each) for each in starts.items()])
        records = []
        while reading:
            for each in consumer.consume(1000, 0.02):
                if each.error():
                    reading.discard(each.partition())
                    continue
                position = each.partition(), each.offset(), each.timestamp()[1]
                records.append(StoredRecord(each.key(), each.value(), each.headers() or [], *position))
        consumer.close()
        return records

    def commits(self, group=None, topic=None):
        """Returns the group's committed offsets, for one topic or for all topics.

        The request goes through a consumer that never joins the group. An admin client would crash the
        process if the answer were NOT_COORDINATOR, which a new broker can give.
        """
        group = group or self.group
        partitions = self._partitions(topic)
        found = wait_until(lambda: self._committed(group, partitions)) if partitions else []
        return [each for each in found if each.offset >= 0]

    def _committed(self, group, partitions):
        """Returns the committed offsets, or None while the group has no coordinator."""
        # With read_committed, the broker would not answer until transactions that hold offsets have ended.
        settings = {"group.id": group, "enable.auto.commit": False, "isolation.level": "read_uncommitted"}
        if (consumer := self._offset_consumers.pop(group, None)) is None:
            consumer = Consumer(self.client | settings)
        try:
            found = consumer.committed(partitions, timeout=10)
        except KafkaException as failure:
            consumer.close()
            if failure.args[0].code() not in _NO_COORDINATOR:
                raise
            return None
        self._offset_consumers[group] = consumer
        return found

    def lag(self, topic=None, group=None):
        topic = topic or self.topic
        # The commits are read first. Otherwise a retry that is written in between would not count as lag.
        return self._count_from({each.partition: each.offset for each in self.commits(group, topic)}, topic)

    def wait_for_commit(self, topic=None, group=None):
        wait_until(
            lambda: self.lag(topic, group) == 0, explain=lambda: f"The lag is {self.lag(topic, group)}"
        )

    def wait_until_finished(self):
        """Waits until every stage has committed all of its records, after which no further call can come."""
        self.wait_for_commit()
        for stage in [WAITING, *LEVELS]:
            self.wait_for_commit(f"{self.topic}-{stage}", f"{self.group}-{stage}")

    def members(self, group=None):
        """Returns the sorted numbers of partitions that the members own, or None while that is unknown.

        This uses Redrive's child process, because the plain client's request could abort the test run.
        """
        found = self._groups.describe(group or self.group)
        if found is None or any(member.partitions is None for member in found.members):
            return None
        return sorted(len(member.partitions) for member in found.members)

    def _ends_if_known(self, topic):
        try:
            return self.ends(topic)
        except (KafkaException, KeyError):  # Brokers learn of a new topic one by one.
            return {}

    def _partitions(self, topic):
        """Returns the partitions of one topic, or of all topics. A topic that does not exist has none."""
        listed = self.admin.list_topics(topic, timeout=30).topics
        return [TopicPartition(name, number) for name, found in listed.items() for number in found.partitions]


def _dotted(settings):
    return {name.replace("_", "."): str(value) for name, value in settings.items()}
