"""Follows the steps of docs/migration.md on real Kafka, with the real plain clients."""

import itertools
import json
import threading
from contextlib import ExitStack

import pytest
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from typer.testing import CliRunner

from redrive import ConfigError, Service
from redrive.adapters.kafka.clients import Clients
from redrive.cli.app import app
from tests.integration.migration.plain_consumers import CLIENTS, PlainConsumer
from tests.support.broker import BEFORE_4
from tests.support.waiting import wait_until

ROUND_ROBIN = {"consumer": {"partition.assignment.strategy": "roundrobin"}}
AN_HOUR = [{"delay": "1h"}]


class Traffic:
    """Writes numbered records to every partition."""

    def __init__(self, kafka, partitions=4):
        kafka.create(partitions=partitions)
        self.sent = set()
        self._kafka, self._partitions, self._ids = kafka, partitions, itertools.count()
        self._producer = kafka.producer()

    def send(self, **script):
        ids = [next(self._ids) for _ in range(self._partitions)]
        for partition, id in enumerate(ids):
            self._producer.produce(self._kafka.topic, json.dumps({"id": id, **script}), partition=partition)
        assert self._producer.flush(30) == 0
        self.sent.update(ids)
        return set(ids)

    def until(self, condition):
        """Keeps writing until `condition` holds, so that records arrive in the middle of a rebalance."""
        wait_until(lambda: self.send() and condition(), 40)

    def start_group(self, old):
        """Waits until `old` has committed on every partition, and forgets what `latest` has passed over."""
        self.until(lambda: len({id % self._partitions for id in list(old.ids)}) == self._partitions)
        self._kafka.wait_for_commit()
        self.sent.clear()

    def wait_until_handled(self, handled):
        wait_until(lambda: self.sent <= set(handled()), 30, lambda: sorted(self.sent - set(handled())))


def recorder():
    ids = []
    return ids, lambda message: ids.append(message.value["id"])


def command(replica, *arguments):
    """Runs a command with the replica's config, and returns its output."""
    done = CliRunner().invoke(app, [*arguments, "-c", str(replica.log.with_suffix(".yaml"))])
    assert done.exit_code == 0, done.output
    return done.stdout


def level_status(replica):
    rows = map(json.loads, command(replica, "status", "--json").splitlines())
    [level] = [row for row in rows if row.get("stage") == "retry-fast"]
    return level["lag"], level["waiting"], level["overdue"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_group_moves_to_redrive_and_back_with_retries_waiting_and_skips_nothing(client, kafka, replicas):
    traffic, settings = Traffic(kafka), kafka.settings(kafka=ROUND_ROBIN, retry_levels=AN_HOUR)

    # The plain consumer leads the group here, so it has to read Redrive's member metadata.
    with PlainConsumer(client, kafka) as old:
        traffic.start_group(old)
        replica = replicas.start(settings)
        traffic.until(lambda: kafka.members() == [2, 2] and replicas.ids())
        before = len(old.ids)
        traffic.until(lambda: len(old.ids) > before)
    traffic.until(lambda: kafka.members() == [4])
    failing = traffic.send(fail=1)
    wait_until(lambda: kafka.count(kafka.fast) == len(failing))
    kafka.wait_for_commit()
    assert all("redrive" in commit.metadata for commit in kafka.commits(topic=kafka.topic))

    # Redrive leads the group here, and the plain consumer starts from commits that hold Redrive's metadata.
    levels = replicas.start(settings, "--stage", "retry-fast")
    with PlainConsumer(client, kafka) as back:
        traffic.until(lambda: kafka.members() == [2, 2] and back.ids)
        replica.stop()
        traffic.until(lambda: kafka.members() == [4])
        assert level_status(levels) == (4, 4, 0)
        assert not failing & {*replicas.ids(), *back.ids}

        command(levels, "retries", "run-now", "--yes")
        traffic.wait_until_handled(lambda: old.ids + replicas.ids() + back.ids)
        kafka.wait_for_commit(kafka.fast, f"{kafka.group}-retry-fast")
        assert level_status(levels) == (0, 0, 0)
        levels.stop()
    assert {event.id for event in replicas.events("done") if event.pid == levels.pid} == failing


@pytest.mark.parametrize("client", CLIENTS)
def test_a_plain_consumer_gets_what_redrive_left_unfinished_and_what_reached_an_idle_partition(client, kafka):
    kafka.create(partitions=2)
    kafka.send({"id": "done"}, {"id": "stuck"}, {"id": "ahead"}, partition=0)
    done, release = [], threading.Event()

    def handle(message):
        if message.value["id"] == "stuck":
            release.wait()
        done.append(message.value["id"])

    with ExitStack() as stack:
        stack.callback(release.set)
        with Service(kafka.config(handle, shutdown_timeout="1s"), stages=["main"]):
            wait_until(lambda: len(done) == 2)
        kafka.send({"id": "idle"}, partition=1)
        with PlainConsumer(client, kafka) as back:
            wait_until(lambda: len(back.ids) >= 3, 20, lambda: back.ids)
    assert sorted(back.ids) == ["ahead", "idle", "stuck"]


def test_a_partition_without_a_commit_is_read_from_its_start_even_under_latest(kafka):
    kafka.create(partitions=2)
    kafka.send({"id": "old"}, partition=0)
    with PlainConsumer("confluent-kafka", kafka, **{"auto.offset.reset": "earliest"}) as old:
        wait_until(lambda: old.ids)
    assert [commit.partition for commit in kafka.commits(topic=kafka.topic)] == [0]
    kafka.send({"id": "between"}, partition=1)
    ids, handle = recorder()
    with Service(kafka.config(handle, kafka={"auto.offset.reset": "latest"}), stages=["main"]):
        kafka.wait_for_commit()
    assert ids == ["between"]


def test_the_protocol_error_names_the_assignor_and_redrive_joins_when_the_old_members_leave(kafka, replicas):
    traffic = Traffic(kafka)
    with PlainConsumer("confluent-kafka", kafka) as old:
        traffic.start_group(old)
        replica = replicas.start(kafka.settings(), "--stage", "main")
        traffic.until(lambda: replica.logged("Inconsistent group protocol"))
        assert replica.logged("Set kafka.consumer.partition.assignment.strategy to range.")
    traffic.until(replicas.ids)
    traffic.wait_until_handled(lambda: old.ids + replicas.ids())


def test_the_protocol_error_says_what_to_do_about_an_assignor_that_librdkafka_lacks(kafka, caplog):
    kafka.create()
    with PlainConsumer("aiokafka", kafka, partition_assignment_strategy=[StickyPartitionAssignor]):
        wait_until(lambda: kafka.members() == [1])
        with Service(kafka.config(print, kafka=ROUND_ROBIN), stages=["main"]):
            cure = "assignor sticky, which librdkafka lacks. Add roundrobin"
            wait_until(lambda: any(cure in str(vars(record)) for record in caplog.records), 20)


@pytest.mark.parametrize("protocol", ["classic"] if BEFORE_4 else ["classic", "consumer"])
def test_a_rollout_from_roundrobin_to_incremental_rebalancing_skips_nothing(protocol, kafka, caplog):
    traffic, settings = Traffic(kafka), {"group.protocol": protocol}
    (old_ids, old_handler), (new_ids, new_handler) = recorder(), recorder()
    with ExitStack() as old:
        old.enter_context(Service(kafka.config(old_handler, kafka=ROUND_ROBIN), stages=["main"]))
        traffic.until(lambda: old_ids)
        with Service(kafka.config(new_handler, kafka=settings), stages=["main"]):
            traffic.until(
                lambda: new_ids if protocol == "consumer" else "Cannot join the group" in caplog.text
            )
            old.close()
            traffic.until(lambda: new_ids)
            traffic.wait_until_handled(lambda: old_ids + new_ids)


@pytest.mark.parametrize(
    ("assignors", "cure"),
    [
        (["range", "cooperative-sticky"], "Keep the assignor that the group's other members use"),
        ("sticky", '"sticky" is not an assignor of librdkafka. Choose from range, roundrobin'),
    ],
)
def test_assignors_that_librdkafka_refuses_get_a_cure(assignors, cure, kafka):
    config = kafka.config(print, kafka={"partition.assignment.strategy": assignors})
    with pytest.raises(ConfigError, match=f"kafka.partition.assignment.strategy: .*{cure}"):
        Clients(config).check()
