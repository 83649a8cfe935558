"""Tests the adaptive breaker, deferrals, `ordering: latest` and stuck keys, with two replicas."""

from collections import Counter

from tests.integration.monitoring.scraping import MonitoredReplica
from tests.support.waiting import wait_until

ADAPTIVE = {"adaptive": True}


def test_an_outage_is_held_loudly_and_ends_with_no_dead_letter(
    kafka, replicas, two_replicas, send, cli, tmp_path
):
    first, _ = two_replicas(breaker=None)
    (outage := tmp_path / "outage").touch()
    send(range(1000), down_while=str(outage))
    hold = {"handler": "default", "cause": "breaker", "replicas": 2}
    wait_until(lambda: cli.json("status")[0]["holds"] == [hold])
    assert "is held by its breaker on every stage, in 2 replicas" in cli("status").stdout
    assert first.logged("Breaker open")
    # The probes have finished records far ahead. The next owner must not make those attempts again.
    first.stop()
    wait_until(lambda: kafka.members() == [2])
    outage.unlink()
    replicas.wait_for(1000)
    kafka.wait_until_finished()
    assert kafka.count(kafka.dlq) == 0
    assert max(Counter((each.id, each.attempt) for each in replicas.events("call")).values()) == 1


def test_held_records_are_not_due_and_an_operator_can_let_them_through(kafka, replicas, send, cli):
    kafka.create(partitions=2)
    settings = kafka.settings(breaker=ADAPTIVE, buffer={"records": 200}, retry_levels=[{"delay": "50ms"}])
    service = MonitoredReplica(replicas, settings)
    send(range(1000), fail=99)
    service.wait_for(1, "holding", stage="main", cause="breaker")
    assert set(service.values("due_records") + service.values("overdue_records")) == {0}
    wait_until(lambda: service.values("held_records", stage="main")[0] > 800)
    assert service.values("breaker_state", stage="all")[0] > 0
    assert service.values("buffer_saturation_ratio", stage="main")[0] > 0.75
    cli("resume", "--breaker", "--for", "10m")
    kafka.read(kafka.dlq, 1000)


def test_a_level_that_runs_apart_holds_while_main_probes(kafka, replicas, send):
    kafka.create(partitions=2)
    settings = kafka.settings(breaker=ADAPTIVE, retry_levels=[{"delay": "1h"}], max_delay="1h")
    replicas.start(settings, "--stage", "main")
    level = MonitoredReplica(replicas, settings, "--stage", "retry-fast")
    send(range(500), fail=99)
    level.wait_for(1, "holding", stage="retry-fast", cause="breaker")


def test_deferred_messages_outlast_a_handover_and_spend_no_attempts(
    kafka, replicas, two_replicas, send, tmp_path
):
    first, second = two_replicas()
    send(range(10), defer_until=str(ready := tmp_path / "ready"))
    wait_until(lambda: len(replicas.events("call")) >= 50)
    first.stop()
    ready.touch()
    replicas.wait_for(10)
    kafka.wait_until_finished()
    assert sorted(replicas.ids()) == list(range(10))
    assert {event.attempt for event in replicas.events("call")} == {1}
    assert {record["attempts"] for record in kafka.read(kafka.fast)} == {"0"}
    assert kafka.count(kafka.dlq) == 0
    assert not second.logged("Will retry")


def test_under_latest_no_older_message_finishes_after_a_newer_one(kafka, replicas, two_replicas, redis):
    started = two_replicas(ordering="latest", idempotency={"redis_url": redis.url})
    scripts = ({"id": id, "fail": id % 3, "sleep": 0.005} for id in range(300))
    kafka.send_all({"key": str(script["id"] % 20), "value": script} for script in scripts)
    kafka.wait_for_commit()
    wait_until(lambda: kafka.lag(kafka.fast, f"{kafka.group}-retry-fast") == 0)
    wait_until(lambda: set(range(280, 300)) <= set(replicas.ids()))
    for key in range(20):
        finished = [id for id in replicas.ids() if id % 20 == key]
        assert finished == sorted(set(finished))
    assert len(replicas.ids()) < 300
    assert any(replica.logged("Superseded") for replica in started)


def test_stuck_keys_can_be_listed_run_and_dead_lettered(kafka, replicas, two_replicas, cli):
    two_replicas(ordering="strict", retry_levels=[{"delay": "20m"}])
    scripts = [{"id": 0, "fail": 1}, {"id": 1, "fail": 99}, {"id": 2}, {"id": 3}]
    kafka.send_all(
        {"key": "ab"[each["id"] % 2], "partition": each["id"] % 2, "value": each} for each in scripts
    )
    wait_until(lambda: [each.get("waiting") for each in cli.json("status")[1:3]] == [2, 2])
    listed = cli.json("retries", "list", "--stage", "retry-fast")
    assert sorted((each["value"]["id"], each["attempts"], each["error_type"]) for each in listed) == [
        (0, 1, "ConnectionError"),
        (1, 1, "ConnectionError"),
    ]
    # The retries of `main` are on the levels.
    cli("retries", "run-now", "--stage", "main", "--where", "key=a", "--yes")
    cli("retries", "dead-letter", "--where", "key=b", "--yes")
    replicas.wait_for(3)
    assert sorted(replicas.ids()) == [0, 2, 3]
    assert [(each.key, each["reason"]) for each in kafka.read(kafka.dlq, 1)] == [(b"b", "operator")]
