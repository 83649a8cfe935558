import signal
import time
from collections import Counter

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from redrive import Service
from tests.support.handlers import Recorder, always
from tests.support.waiting import wait_until


@pytest.fixture
def settings(kafka, redis):
    def settings(session=2000, **changes):
        own = {"redis_url": redis.url, "key": "value.id", "lease": "2s"} | changes.pop("idempotency", {})
        return kafka.settings(kafka={"session.timeout.ms": session}, idempotency=own, **changes)

    return settings


def test_two_replicas_run_each_of_3000_ids_once_though_it_is_sent_three_times(kafka, replicas, settings):
    kafka.create(partitions=6)
    for _ in range(2):
        replicas.start(settings(session=10_000, idempotency={"lease": "30s"}))
    wait_until(lambda: kafka.members() == [3, 3])
    kafka.send_all(
        {"value": {"id": n}, "partition": (n + copy) % 6} for n in range(3000) for copy in range(3)
    )
    kafka.wait_for_commit()
    assert Counter(replicas.ids("call")) == dict.fromkeys(range(3000), 1)
    assert len({event.pid for event in replicas.events("call")}) == 2


def test_an_offset_reset_repeats_nothing_and_a_recreated_topic_skips_nothing(kafka, redis):
    handler = Recorder()

    def run():
        with Service(kafka.config(handler, idempotency={"redis_url": redis.url})):
            kafka.wait_for_commit()

    kafka.create()
    kafka.send(1)
    run()
    rewind = ConsumerGroupTopicPartitions(kafka.group, [TopicPartition(kafka.topic, 0, 0)])
    kafka.admin.alter_consumer_group_offsets([rewind])[kafka.group].result()
    run()
    kafka.delete(kafka.topic)
    kafka.create()
    kafka.send(2, 3)
    run()
    assert sorted(handler.values) == [1, 2, 3]


def test_groups_that_share_a_redis_each_run_a_message(kafka, redis):
    failing, healthy, shared = always(KeyError()), Recorder(), {"redis_url": redis.url}
    kafka.create()
    kafka.send(1, headers={"idempotency-key": "1"})
    with Service(kafka.config(healthy, group=f"{kafka.group}b", idempotency=shared)):
        kafka.wait_for_commit(group=f"{kafka.group}b")
    with Service(kafka.config(failing, idempotency=shared)):
        kafka.read(kafka.dlq, 1)
    assert (len(healthy.calls), len(failing.calls)) == (1, 4)


@pytest.mark.parametrize("ordering", ["latest", "none"])
def test_a_def_call_that_outlasts_its_timeout_keeps_its_claim_and_its_result_counts(kafka, redis, ordering):
    ended = []

    def handle(message):
        time.sleep(message.value["takes"])
        ended.append(message.offset)

    kafka.create()
    kafka.send({"id": 1, "takes": 2.3}, {"id": 1, "takes": 0}, key="k")
    store = {"redis_url": redis.url, "key": "value.id"}
    with Service(kafka.config(handle, ordering=ordering, timeout="2s", concurrency=1, idempotency=store)):
        kafka.wait_for_commit()
    assert (ended, kafka.count(kafka.fast)) == ([0], 0)


def test_a_new_owner_waits_until_a_crashed_owners_claim_expires(kafka, replicas, settings, tmp_path):
    kafka.create()
    kafka.send({"id": 1, "until": str(tmp_path / "go")})
    replica = replicas.start(settings(idempotency={"lease": "6s"}))
    replicas.wait_for(1, "call")
    replica.crash()
    (tmp_path / "go").touch()
    replicas.start(settings())
    replicas.wait_for(1)
    kafka.wait_until_finished()
    first, second = replicas.events("call")
    assert (second.attempt, second.time - first.time > 4) == (1, True)


def test_a_claim_lasts_while_its_owner_lives_and_its_done_mark_outlasts_the_owner(
    kafka, replicas, settings, tmp_path
):
    kafka.create(partitions=2)
    pair = [replicas.start(settings(session=4000)) for _ in range(2)]
    wait_until(lambda: kafka.members() == [1, 1])
    kafka.send({"id": 1, "until": str(tmp_path / "go"), "fail": 1}, partition=0)
    replicas.wait_for(1, "call")
    kafka.send({"id": 1}, {"id": "two leases and more", "sleep": 5}, partition=1)
    replicas.wait_for(1)
    assert replicas.ids("call").count(1) == 1
    owner = next(replica for replica in pair if replica.pid == replicas.events("call")[0].pid)
    owner.send_signal(signal.SIGSTOP)
    replicas.wait_for(2)
    kafka.wait_for_commit()
    (tmp_path / "go").touch()
    owner.send_signal(signal.SIGCONT)
    wait_until(lambda: owner.logged("Partitions lost"))
    kafka.send({"id": 1}, partition=0)
    kafka.wait_for_commit()
    assert replicas.ids("call").count(1) == 2


def test_only_the_record_that_kills_the_process_is_dead_lettered(kafka, replicas, settings):
    kafka.create()
    kafka.send(*({"id": number, "crash": number == 20, "sleep": 0.02} for number in range(50)))

    def supervise():
        if not replicas.started or replicas.started[-1].poll() is not None:
            replicas.start(settings(idempotency={"lease": "1s"}))
        return kafka.count(kafka.dlq) and kafka.lag() == 0

    wait_until(supervise, 120)
    assert [(each["origin-offset"], each["reason"]) for each in kafka.read(kafka.dlq)] == [("20", "crashed")]
    assert set(replicas.ids()) == set(range(50)) - {20}


def test_rolling_restarts_and_a_few_kills_do_not_dead_letter_a_healthy_record(
    kafka, replicas, settings, tmp_path
):
    kafka.create()
    kafka.send({"id": 1, "until": str(tmp_path / "go")})
    config = settings(idempotency={"lease": "1s"}, shutdown_timeout="100ms")
    for calls, end in enumerate(["crash", "crash", "stop", "stop", "crash"], 1):
        replica = replicas.start(config)
        wait_until(lambda calls=calls: len(replicas.ids("call")) == calls)
        getattr(replica, end)()
    (tmp_path / "go").touch()
    replicas.start(config)
    replicas.wait_for(1)
    kafka.wait_until_finished()
    assert (len(replicas.ids("call")), replicas.ids()) == (6, [1])
    assert kafka.count(kafka.dlq) == 0


@pytest.mark.parametrize("fault", ["stopped", "frozen", "flushed"])
def test_an_outage_of_redis_loses_nothing_and_uses_no_attempts(kafka, replicas, redis, settings, fault):
    kafka.create()
    kafka.send(*({"id": number, "sleep": 0.02} for number in range(1500)))
    replica = replicas.start(settings(session=10_000))
    replicas.wait_for(100)
    if fault == "flushed":
        redis.client().flushall()
    else:
        redis.kill() if fault == "stopped" else redis.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: replica.logged("records wait for it"))
        assert len(replicas.ids()) < 1500
        redis.start() if fault == "stopped" else redis.process.send_signal(signal.SIGCONT)
    kafka.wait_for_commit()
    assert sorted((call.id, call.attempt) for call in replicas.events("call")) == [
        (n, 1) for n in range(1500)
    ]


def test_on_outage_proceed_runs_without_redis_logs_it_and_uses_redis_again_when_it_is_back(
    kafka, replicas, redis, settings
):
    kafka.create()
    redis.kill()
    replica = replicas.start(settings(idempotency={"on_outage": "proceed"}))
    kafka.send({"id": 1}, {"id": 1})
    kafka.wait_for_commit()
    assert replica.logged("going on without it")
    redis.start()
    wait_until(lambda: replica.logged("Redis is back"))
    kafka.send({"id": 2}, {"id": 2})
    kafka.wait_for_commit()
    assert replicas.ids() == [1, 1, 2]


def test_under_strict_order_attempts_survive_a_handover(kafka, replicas, settings):
    kafka.create()
    kafka.send({"id": 1, "fail": 99}, key="k")
    config = settings(ordering="strict", retry_levels=[{"delay": "1s", "max_attempts": 4}])
    replica = replicas.start(config)
    wait_until(lambda: len(replicas.ids("call")) >= 2)
    replica.stop()
    replicas.start(config)
    kafka.read(kafka.dlq, 1)
    assert [call.attempt for call in replicas.events("call")] == [1, 2, 3, 4, 5]


def test_under_latest_a_higher_offset_wins_whatever_its_timestamp(kafka, redis):
    handler = Recorder(lambda each: (each.value, each.attempt) == ("update", 1) and ConnectionError())
    now, levels = int(time.time() * 1000), [{"delay": "1s"}]
    kafka.create()
    kafka.send("update", key="k", timestamp=now)
    kafka.send("delete", key="k", timestamp=now - 100)
    store = {"redis_url": redis.url}
    with Service(kafka.config(handler, ordering="latest", retry_levels=levels, idempotency=store)):
        kafka.wait_until_finished()
    assert handler.values == ["update", "delete"]
