"""Each key keeps its order through retries, on a real broker.

To keep a key blocked, a test runs only `main`, which includes the waiting stage. The retry then waits until
the test starts the levels.
"""

import signal
from collections import defaultdict
from random import Random

from confluent_kafka.admin import NewPartitions

from redrive import Defer, Service
from tests.support.handlers import Recorder
from tests.support.waiting import wait_until

KEYS = 20
LEVELS = ["retry-fast", "retry-medium"]
NO_BREAKER = {"adaptive": False, "threshold": 10**9}
SHORT_SESSION = {"session.timeout.ms": 6000}


def first_message_fails_once():
    return Recorder(lambda message: message.value == 0 and message.attempt == 1 and ConnectionError())


def send_with_failures(kafka, ids):
    """A fifth of the calls fail. A message's key is its id modulo KEYS."""
    rng = Random(ids[0])
    scripts = ({"id": id, "fail": rng.choices([0, 1, 2], [80, 15, 5])[0]} for id in ids)
    kafka.send_all({"key": str(script["id"] % KEYS), "value": script} for script in scripts)


def by_key(ids):
    found = defaultdict(list)
    for id in ids:
        found[id % KEYS].append(id)
    return found


def test_other_keys_finish_and_the_source_is_committed_while_a_key_waits(kafka):
    handler = first_message_fails_once()
    kafka.create(partitions=2)
    kafka.send_all({"key": str(number % KEYS), "value": number} for number in range(1000))
    with Service(kafka.config(handler), stages=["main"]):
        kafka.wait_for_commit()
        assert sorted(handler.values) == [0, *(number for number in range(1000) if number % KEYS)]
        assert [each["attempts"] for each in kafka.read(kafka.waiting)] == ["0"] * 49
        with Service(kafka.config(handler), stages=LEVELS):
            kafka.wait_until_finished()
    assert by_key(handler.values) == by_key([0, *range(1000)])


def test_messages_are_applied_once_and_in_order_through_clean_restarts_and_rebalances(kafka, replicas):
    kafka.create(partitions=4)
    # The small buffer makes `main` move messages at once, so that the waiting stage is handed over too.
    settings = kafka.settings(breaker=NO_BREAKER, buffer={"records": 40})
    send_with_failures(kafka, range(400))
    running = replicas.start(settings)
    for sent in (400, 800):
        replicas.wait_for(sent - 300)
        joining = replicas.start(settings)
        wait_until(lambda: kafka.members() == [2, 2])
        send_with_failures(kafka, range(sent, sent + 400))
        replicas.wait_for(sent + 50)
        running.stop()
        running = joining
    kafka.wait_until_finished()
    assert by_key(replicas.ids()) == by_key(range(1200))
    assert kafka.count(kafka.waiting) > 0


def test_each_key_ends_on_its_newest_message_when_stages_in_separate_processes_are_killed(kafka, replicas):
    kafka.create(partitions=2)
    settings = kafka.settings(breaker=NO_BREAKER, buffer={"records": 40}, kafka=SHORT_SESSION)
    running = {stage: replicas.start(settings, "--stage", stage) for stage in ["main", *LEVELS]}
    for number, stage in enumerate(list(running)):
        send_with_failures(kafka, range(200 * number, 200 * number + 200))
        replicas.wait_for(200 * number + 100)
        running[stage].crash()
        running[stage] = replicas.start(settings, "--stage", stage)
    replicas.wait_for(600)
    kafka.wait_until_finished()
    done = replicas.ids()
    assert by_key(dict.fromkeys(done)) == by_key(range(600))
    assert sorted(ids[-1] for ids in by_key(done).values()) == list(range(600 - KEYS, 600))


def test_handlers_with_a_when_share_their_keys_order_and_a_handler_without_one_keeps_its_own(kafka):
    events, audit = first_message_fails_once(), Recorder()
    handlers = {name: {"call": events, "when": {"header.type": name}} for name in ("created", "paid")}
    config = kafka.config(handlers=handlers | {"audit": {"call": audit}})
    kafka.create()
    kafka.send(0, key="order", headers={"type": "created"})
    kafka.send(1, key="order", headers={"type": "paid"})
    with Service(config, stages=["main"]):
        kafka.wait_for_commit()
        assert (events.values, audit.values) == ([0], [0, 1])
        with Service(config, stages=LEVELS):
            kafka.wait_until_finished()
    assert (events.values, audit.values) == ([0, 0, 1], [0, 1])


def test_a_retry_that_waits_at_a_switch_from_key_order_is_not_overtaken(kafka):
    handler = first_message_fails_once()
    kafka.create(partitions=3)
    kafka.send(0, key="order")
    with Service(kafka.config(handler, ordering="key"), stages=["main"]):
        kafka.wait_for_commit()
    kafka.send(1, key="order")
    with Service(kafka.config(handler), stages=["main"]):
        kafka.wait_for_commit()
        with Service(kafka.config(handler), stages=LEVELS):
            kafka.wait_until_finished()
    assert handler.values == [0, 0, 1]


def test_a_key_stays_in_its_partition_of_a_waiting_topic_that_gains_partitions(kafka):
    handler = first_message_fails_once()

    def move(*records):
        kafka.send_all({"key": key, "value": value, "partition": 1} for key, value in records)
        with Service(kafka.config(handler), stages=["main"]):
            kafka.wait_for_commit()

    kafka.create(partitions=2)
    kafka.create(kafka.waiting, partitions=1)
    move(("old", 0), ("old", 1))
    kafka.admin.create_partitions([NewPartitions(kafka.waiting, 2)])[kafka.waiting].result()
    wait_until(lambda: len(kafka.topics()[kafka.waiting].partitions) == 2)
    move(("old", 2), ("new", 0), ("new", 1))
    with Service(kafka.config(handler)):
        kafka.wait_until_finished()
    moved = sorted((each.key, each.partition) for each in kafka.read(kafka.waiting))
    assert moved == [(b"new", 1), (b"old", 0), (b"old", 0)]
    assert [each.value for each in handler.calls if each.key == b"old"] == [0, 0, 1, 2]


def test_a_retry_on_a_level_that_only_another_replica_has_blocks_its_key(kafka):
    handler = Recorder(lambda message: message.value == 0 and message.attempt <= 2 and ConnectionError())
    level = {"delay": "50ms", "max_attempts": 1}
    old, new = (kafka.config(handler, retry_levels=[level] * count) for count in (1, 2))
    kafka.create()
    with Service(old, stages=["main"]):
        with Service(new, stages=["retry-fast"]):
            kafka.send(0, key="order")
            kafka.read(f"{kafka.topic}-retry-medium", 1)
        kafka.send(1, key="order")
        kafka.wait_for_commit()
        assert handler.values == [0, 0]
        with Service(new, stages=["retry-medium"]):
            wait_until(lambda: 1 in handler.values)
    assert handler.values == [0, 0, 0, 1]


def test_a_replica_that_was_frozen_past_its_session_publishes_and_forwards_nothing(kafka, replicas, tmp_path):
    out, go = f"{kafka.topic}out", tmp_path / "go"
    kafka.create()
    kafka.create(out)
    kafka.send({"id": 0, "until": str(go), "publish": out}, {"id": 1, "until": str(go), "fail": 1})
    settings = kafka.settings(kafka=SHORT_SESSION, timeout="5m")
    frozen = replicas.start(settings, "--stage", "main")
    replicas.wait_for(2, "call")
    frozen.send_signal(signal.SIGSTOP)
    go.touch()
    replicas.start(settings, "--stage", "main")
    kafka.wait_for_commit()
    frozen.send_signal(signal.SIGCONT)
    wait_until(lambda: frozen.pid in [event.pid for event in replicas.events("done")])
    frozen.stop()
    assert (kafka.count(out), kafka.count(kafka.fast)) == (1, 1)


def test_a_key_whose_blocked_message_was_compacted_away_loses_nothing(kafka):
    kafka.create(
        cleanup_policy="compact", segment_ms=100, min_cleanable_dirty_ratio=0, max_compaction_lag_ms=9**9
    )
    kafka.alter(kafka.topic, min_compaction_lag_ms=9**8)
    kafka.send_all({"key": key, "value": value} for key, value in [("a", 0), ("b", 1), ("b", 2), ("c", 3)])
    blocked = Recorder(lambda message: message.key in (b"a", b"b") and Defer("300ms"))
    # Without levels, deferred records stay unfinished on the source.
    with Service(kafka.config(blocked, retry_levels=[])):
        wait_until(lambda: 3 in blocked.values)
    kafka.alter(kafka.topic, min_compaction_lag_ms=0)

    def compacted():
        kafka.send("filler", key="z")
        return 1 not in [each.offset for each in kafka.read(kafka.topic)]

    wait_until(compacted, 120)
    healthy = Recorder()
    with Service(kafka.config(healthy, retry_levels=[])):
        kafka.wait_for_commit()
    assert {0, 2} <= set(healthy.values)
