"""Tests strict ordering and circuit breakers on a real broker."""

import threading
from collections import defaultdict

from redrive import Service
from tests.support.handlers import Recorder, first_attempts_fail
from tests.support.waiting import wait_until

MANY_RETRIES = [{"delay": "300ms", "max_attempts": 1000}]


def test_other_keys_finish_while_a_failing_key_keeps_its_order(kafka):
    done = []

    def handle(message):
        if message.key == b"7" and len(done) < 4750:
            raise ConnectionError
        done.append(message.value)

    kafka.create(partitions=2)
    kafka.send_all({"key": str(number % 20), "value": number} for number in range(5000))
    with Service(kafka.config(handle, ordering="strict", retry_levels=MANY_RETRIES)):
        kafka.wait_for_commit()
    assert done[4750:] == list(range(7, 5000, 20))
    assert (sorted(done), kafka.count(kafka.fast)) == (list(range(5000)), 0)


def test_order_holds_through_a_rebalance_and_kill_9(kafka, replicas):
    kafka.create(partitions=4)

    def send(ids):
        scripts = ({"id": n, "sleep": 0.03, "fail": 2 * (n % 23 == 0)} for n in ids)
        kafka.send_all({"key": str(script["id"] % 20), "value": script} for script in scripts)

    send(range(1000))
    settings = kafka.settings(
        ordering="strict", retry_levels=MANY_RETRIES, kafka={"session.timeout.ms": 3000}
    )
    first = replicas.start(settings)
    replicas.wait_for(100)
    replicas.start(settings)
    wait_until(lambda: kafka.members() == [2, 2])
    # The second half is sent only now, so that work remains at the kill even if the join was slow.
    send(range(1000, 2000))
    replicas.wait_for(1100)
    first.crash()
    replicas.wait_for(2000)
    succeeded = defaultdict(lambda: float("inf"))
    for event in replicas.events("done"):
        succeeded[event.id] = min(succeeded[event.id], event.time)
    assert all(succeeded[call.id - 20] <= call.time for call in replicas.events("call") if call.id >= 20)


def test_a_key_whose_blocked_message_was_compacted_away_loses_nothing(kafka):
    kafka.create(
        cleanup_policy="compact", segment_ms=100, min_cleanable_dirty_ratio=0, max_compaction_lag_ms=9**9
    )
    kafka.alter(kafka.topic, min_compaction_lag_ms=9**8)
    kafka.send_all({"key": key, "value": value} for key, value in [("a", 0), ("b", 1), ("b", 2), ("c", 3)])
    blocked = Recorder(lambda message: message.key in (b"a", b"b") and ConnectionError())
    with Service(kafka.config(blocked, ordering="strict", retry_levels=MANY_RETRIES)):
        wait_until(lambda: 3 in blocked.values)
    kafka.alter(kafka.topic, min_compaction_lag_ms=0)

    def compacted():
        kafka.send("filler", key="z")
        return 1 not in [each.offset for each in kafka.read(kafka.topic)]

    wait_until(compacted, 120)
    healthy = Recorder()
    with Service(kafka.config(healthy, ordering="strict")):
        kafka.wait_for_commit()
    assert {0, 2} <= set(healthy.values)


def test_calls_on_a_level_with_a_breaker_run_concurrently(kafka):
    barrier, passed = threading.Barrier(4), []
    handler = Recorder(
        lambda message: ConnectionError() if message.attempt == 1 else passed.append(barrier.wait(30))
    )
    kafka.create()
    kafka.send(1, 2, 3, 4)
    with Service(kafka.config(handler, retry_levels=[{"delay": "50ms", "circuit_breaker": True}])):
        wait_until(lambda: len(passed) == 4)
    assert len(handler.calls) == 8


def test_an_open_breaker_lets_one_probe_through_each_period(kafka, caplog):
    handler, breaker = first_attempts_fail(0), {"main": True, "threshold": 3, "reset_timeout": "500ms"}
    handler.error = lambda _: len(handler.calls) <= 5 and ConnectionError()
    kafka.create()
    kafka.send(*range(100))
    with Service(kafka.config(handler, concurrency=1, breaker=breaker, retry_levels=[{"delay": "10m"}])):
        kafka.wait_for_commit()
    assert (handler.values, kafka.count(kafka.fast)) == (list(range(100)), 5)
    assert sum(message.startswith("Breaker open  ") for message in caplog.messages) == 3
