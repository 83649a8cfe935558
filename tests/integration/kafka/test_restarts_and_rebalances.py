import signal
import time
from collections import Counter
from random import Random

import pytest

from redrive import Service
from tests.support.broker import BEFORE_4, Broker
from tests.support.handlers import Recorder
from tests.support.kafka import Kafka
from tests.support.waiting import wait_until

PROTOCOLS = {
    "eager": {"partition.assignment.strategy": "range"},
    "cooperative": {},
    **({} if BEFORE_4 else {"consumer": {"group.protocol": "consumer"}}),
}


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("count", [3000, pytest.param(20_000, marks=pytest.mark.soak)])
def test_a_restart_and_rebalances_during_jittered_retries_repeat_nothing(kafka, replicas, protocol, count):
    kafka.create(partitions=4)
    kafka.send_all({"key": str(n % 500), "value": {"id": n, "fail": 1}} for n in range(count))
    settings = kafka.settings(
        ordering="key", kafka=PROTOCOLS[protocol], retry_levels=[{"delay": "12s", "jitter_percent": "90%"}]
    )
    first = replicas.start(settings)
    replicas.wait_for(count // 10)
    second = replicas.start(settings)
    wait_until(lambda: kafka.members(f"{kafka.group}-retry-fast") == [2, 2])
    replicas.wait_for(count // 2)
    first.stop()
    second.stop()
    replicas.start(settings)
    replicas.wait_for(count)
    kafka.wait_for_commit(kafka.fast, f"{kafka.group}-retry-fast")
    assert Counter(replicas.ids("call")) == dict.fromkeys(range(count), 2)


def test_a_new_owner_processes_an_overdue_backlog_much_larger_than_its_buffer(kafka, replicas):
    kafka.create(partitions=2)
    kafka.send_all({"key": str(n), "value": {"id": n, "fail": 1}} for n in range(3000))
    settings = kafka.settings(retry_levels=[{"delay": "6s", "jitter_percent": "90%"}])
    first = replicas.start(settings)
    replicas.wait_for(300)
    first.stop()
    middle = sorted(int(each["due"]) for each in kafka.read(kafka.fast))[-1000] / 1000
    wait_until(lambda: time.time() > middle)
    replicas.start(settings | {"buffer": {"records": 400}})
    replicas.wait_for(3000)
    kafka.wait_for_commit(kafka.fast, f"{kafka.group}-retry-fast")
    assert Counter(replicas.ids("call")) == dict.fromkeys(range(3000), 2)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_paused_partition_resumes_after_a_replica_joins_and_leaves(kafka, protocol):
    ran = []
    handler = Recorder(lambda m: ConnectionError() if m.attempt == 1 else ran.append((m.value, time.time())))
    kafka.create(partitions=2)
    kafka.send_all({"value": number, "partition": 0} for number in range(6))
    levels = [{"delay": "4s", "enable_jitter": False}]
    config = kafka.config(handler, kafka=PROTOCOLS[protocol], retry_levels=levels, buffer={"records": 4})
    with Service(config):
        kafka.read(kafka.fast, 6)
        with Service(config):
            wait_until(lambda: kafka.members(f"{kafka.group}-retry-fast") == [1, 1])
        kafka.send(6)
        kafka.wait_until_finished()
    due = {int(each.value): int(each["due"]) / 1000 for each in kafka.read(kafka.fast)}
    assert sorted(number for number, _ in ran) == list(range(7))
    assert all(at >= due[number] for number, at in ran)


def test_neither_a_long_wait_nor_a_long_call_evicts_a_consumer(kafka, replicas):
    kafka.create()
    kafka.send({"id": "slow", "sleep": 9}, {"id": "waits", "fail": 1})
    limits = {"max.poll.interval.ms": 4000, "session.timeout.ms": 4000}
    replica = replicas.start(kafka.settings(kafka=limits, retry_levels=[{"delay": "10s"}]))
    replicas.wait_for(2)
    kafka.wait_until_finished()
    assert Counter(replicas.ids("call")) == {"slow": 1, "waits": 2}
    assert replica.log.read_text().count("Partitions") == 3


def test_kill_9_at_any_point_loses_nothing(kafka, replicas):
    rng, count = Random(0), 3000
    kafka.create(partitions=3)
    scripts = [
        {"id": n, "sleep": 0.02, "fail": rng.choice([0, 0, 1, 4]), "reject": n % 10 == 0}
        for n in range(count)
    ]
    kafka.send_all({"key": str(script["id"] % 200), "value": script} for script in scripts)
    settings = kafka.settings(kafka={"session.timeout.ms": 2000})
    for _ in range(5):
        replica, target = replicas.start(settings), len(replicas.ids("call")) + rng.randint(50, 1300)
        wait_until(lambda target=target: len(replicas.ids("call")) >= target)
        replica.crash()
    replicas.start(settings)
    replicas.wait_for(count * 9 // 10)
    kafka.wait_until_finished()
    assert len({each.value for each in kafka.read(kafka.dlq)}) == count // 10


def test_a_record_whose_forward_was_refused_survives_kill_9(kafka, replicas):
    kafka.create()
    kafka.create(kafka.dlq, max_message_bytes=100)
    kafka.send({"id": "bad", "reject": True}, *({"id": n} for n in range(5)))
    settings = kafka.settings(kafka={"session.timeout.ms": 2000})
    replica = replicas.start(settings)
    wait_until(lambda: any('"end":6' in (each.metadata or "") for each in kafka.commits(topic=kafka.topic)))
    replica.crash()
    kafka.alter(kafka.dlq, max_message_bytes=100_000)
    replicas.start(settings)
    assert b"bad" in kafka.read(kafka.dlq, 1)[0].value
    assert sorted(replicas.ids()) == list(range(5))


def test_an_unfinished_record_survives_kill_9_after_a_later_one_has_finished(kafka, replicas, tmp_path):
    kafka.create()
    kafka.send({"id": 0, "reject": True, "until": str(tmp_path / "go")}, {"id": 1, "reject": True})
    settings = kafka.settings(kafka={"session.timeout.ms": 2000})
    replica = replicas.start(settings)
    wait_until(lambda: any('"end":2' in (each.metadata or "") for each in kafka.commits(topic=kafka.topic)))
    replica.crash()
    (tmp_path / "go").touch()
    replicas.start(settings)
    assert [each["origin-offset"] for each in kafka.read(kafka.dlq, 2)] == ["1", "0"]


def test_sigterm_lets_the_running_call_finish_and_uses_no_attempt(kafka, replicas):
    kafka.create()
    kafka.send({"id": 0, "sleep": 3}, *({"id": n} for n in range(1, 100)), key="same")
    replica = replicas.start(kafka.settings())
    replicas.wait_for(1, "call")
    replica.stop()
    assert (replicas.ids(), kafka.lag()) == ([0], 99)
    replicas.start(kafka.settings())
    replicas.wait_for(100)
    kafka.wait_until_finished()
    assert [(call.id, call.attempt) for call in replicas.events("call")] == [(n, 1) for n in range(100)]


def test_sigterm_works_while_kafka_is_down_and_the_other_replica_resumes_afterwards(
    own_broker, replicas, tmp_path
):
    kafka = Kafka(own_broker.address)
    kafka.create(partitions=2)
    settings = kafka.settings(kafka={"session.timeout.ms": 6000}, shutdown_timeout="2s")
    leaving, staying = replicas.start(settings), replicas.start(settings)
    wait_until(lambda: kafka.members() == [1, 1])
    gate = tmp_path / "go"
    kafka.send_all({"value": {"id": n, "fail": 1, "until": str(gate)}, "partition": n} for n in range(2))
    replicas.wait_for(2, "call")
    own_broker.kill()
    gate.touch()
    leaving.send_signal(signal.SIGTERM)
    assert leaving.wait(20) == 0
    own_broker.start()
    replicas.wait_for(2)
    assert {event.attempt for event in replicas.events("done")} == {2}
    assert staying.poll() is None


# tests/integration/limits checks the same on brokers that allow no metadata, or 1 KB.
@pytest.mark.soak
def test_offsets_are_committed_even_if_the_checkpoint_exceeds_the_brokers_metadata_limit(tmp_path):
    with Broker(tmp_path, {"offset.metadata.max.bytes": 50}) as broker:
        kafka = Kafka(broker.address)
        kafka.create()
        kafka.send(1, 2)
        with Service(kafka.config(Recorder())):
            kafka.wait_for_commit()
        assert [commit.offset for commit in kafka.commits(topic=kafka.topic)] == [2]
