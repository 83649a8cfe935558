"""Tests a topic whose id changes, both when its records stay and when it really was recreated."""

import json
from dataclasses import replace

import pytest
from confluent_kafka import Consumer, TopicPartition

from redrive import DeadLetters, RedriveError, Service
from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.clients import Clients
from redrive.core.model.plan import ledger_of
from tests.support.handlers import Recorder
from tests.support.letters import letter, prepare
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def look_again_soon(monkeypatch):
    monkeypatch.setattr("redrive.adapters.kafka.consume.start_finder._LOOK_AGAIN_AFTER", 0)


def stored(kafka):
    (commit,) = kafka.commits(topic=kafka.topic)
    return json.loads(commit.metadata.rstrip("\0"))


def commit(kafka, fields):
    consumer = Consumer(kafka.client | {"group.id": kafka.group})
    position = TopicPartition(kafka.topic, 0, fields["offset"], json.dumps(fields))
    consumer.commit(offsets=[position], asynchronous=False)
    consumer.close()


def handle_ten(kafka):
    """Returns the metadata of the commit after a clean stop."""
    handler = Recorder()
    kafka.create()
    kafka.send(*range(10))
    with Service(kafka.config(handler)):
        wait_until(lambda: len(handler.calls) == 10)
    return stored(kafka)


def run_to_the_end(kafka, **settings):
    """Returns what a service handles, up to a last record that this sends."""
    handler = Recorder()
    kafka.send("last")
    with Service(kafka.config(handler, ordering="partition", **settings)):
        wait_until(lambda: "last" in handler.values)
    return handler.values[:-1]


def copy_into_new_topic(kafka, topic, *, count=None, shift=0):
    """Recreates the topic with its first `count` records, whose timestamps move by `shift`."""
    records = kafka.read(topic)[:count]
    kafka.delete(topic)
    kafka.create(topic)
    fields = ("key", "value", "headers")
    copies = (
        {name: getattr(each, name) for name in fields} | {"timestamp": each.timestamp + shift}
        for each in records
    )
    kafka.send_all(copies, topic)


def metric(service, name, topic):
    lines = service.metrics().decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name) and f'"{topic}"' in line)


def errors(caplog):
    return [line.event for line in caplog.records if line.levelname == "ERROR"]


@pytest.mark.parametrize("setting", ["restart", "wait"])
def test_the_position_survives_a_new_id_if_the_witness_matches(kafka, caplog, setting):
    commit(kafka, handle_ten(kafka) | {"log": "earlier"})
    assert (run_to_the_end(kafka, on_new_topic_id=setting), errors(caplog)) == ([], [])
    assert stored(kafka)["log"] != "earlier"


def test_a_running_service_keeps_its_position_when_the_id_changes(kafka, monkeypatch):
    handler, describe = Recorder(), Cluster.topics
    kafka.create()
    kafka.send(*range(10))

    def with_new_id(cluster, names):
        found = describe(cluster, names)
        return {
            name: replace(each, id="new") if name == kafka.topic else each for name, each in found.items()
        }

    with Service(kafka.config(handler)):
        kafka.wait_for_commit()
        wait_until(lambda: stored(kafka).get("witness", "").startswith("9:"))
        monkeypatch.setattr(Cluster, "topics", with_new_id)
        wait_until(lambda: stored(kafka)["log"] == "new")
        kafka.send(10)
        kafka.wait_for_commit()
    assert sorted(handler.values) == list(range(11))


def test_an_idle_partition_gains_a_witness_after_an_upgrade(kafka):
    fields = handle_ten(kafka)
    witness = fields.pop("witness")
    commit(kafka, fields)
    with Service(kafka.config(Recorder())):
        wait_until(lambda: stored(kafka).get("witness") == witness)


@pytest.mark.parametrize("copy", [{"shift": 1}, {"count": 9}])
def test_a_topic_that_differs_at_the_witness_restarts_with_an_error_and_a_metric(kafka, caplog, copy):
    fields, handler = handle_ten(kafka), Recorder()
    copy_into_new_topic(kafka, kafka.topic, **copy)
    kafka.send(*range(100, 105))
    commit(kafka, fields)
    with Service(kafka.config(handler)) as service:
        wait_until(lambda: len(handler.calls) == kafka.count(kafka.topic))
        wait_until(lambda: metric(service, "redrive_new_topic_id_restarts_total", kafka.topic) == 1)
        kafka.wait_until_finished()
    assert sorted(call.offset for call in handler.calls) == list(range(kafka.count(kafka.topic)))
    assert errors(caplog) == ["The topic has a new id, so the partition is read from its beginning"]


def test_records_read_from_a_recreated_topic_do_not_vouch_for_the_old_position(kafka):
    handler = Recorder()
    kafka.create()
    kafka.send(*["old"] * 5)
    with Service(kafka.config(handler)) as service:
        kafka.wait_for_commit()
        # The service does not learn of the new id, so it reads on at its old position.
        service._run.loop.readers[0].assignment.update_topic_ids = lambda *_: None
        with service._run.loop._stepper._lock:
            kafka.delete(kafka.topic)
            kafka.create()
            kafka.send(*range(20))
        wait_until(lambda: 19 in handler.values)
    assert {*handler.values, *run_to_the_end(kafka)} >= set(range(20))


def test_under_wait_nothing_runs_until_the_id_is_adopted(kafka, cli, caplog):
    commit(kafka, handle_ten(kafka) | {"log": "earlier", "witness": None})
    kafka.send("new")
    handler, gauge = Recorder(), "redrive_new_topic_id_waiting_partitions"
    with Service(kafka.config(handler, on_new_topic_id="wait")) as service:
        wait_until(lambda: metric(service, gauge, kafka.topic) == 1)
        (preview,) = cli.json("topics", "adopt", kafka.topic, "--dry-run")
        assert (preview["adopted"], len(preview["partitions"]), handler.values) == (False, 1, [])
        assert cli.json("topics", "adopt", kafka.topic, "--yes", "--note", "an upgrade")[0]["adopted"]
        wait_until(lambda: handler.values and metric(service, gauge, kafka.topic) == 0)
    assert handler.values == ["new"]
    assert errors(caplog) == ["The topic has a new id, so the partition waits"]
    assert [(each["action"], each["note"]) for each in cli.json("dlq", "history")] == [
        ("adopt", "an upgrade")
    ]


def test_status_names_a_partition_that_waits_until_it_is_adopted(kafka, cli, monkeypatch):
    monkeypatch.setenv("REDRIVE_ON_NEW_TOPIC_ID", "wait")
    commit(kafka, handle_ten(kafka) | {"log": "earlier", "witness": None})
    kafka.send("new")
    with Service(kafka.config(Recorder(), on_new_topic_id="wait")):
        wait_until(lambda: kafka.members() == [1])
        shown = cli("status").stdout
    assert f"Nothing runs on partition 0 of {kafka.topic}" in shown
    assert "nothing is held" not in shown
    cli.json("topics", "adopt", kafka.topic, "--yes")
    main = cli.json("status")[0]
    assert (main["unadopted"], main["lag"]) == ({}, 1)


def test_an_adoption_is_for_one_new_id(kafka, cli):
    fields = handle_ten(kafka) | {"log": "earlier", "witness": None}
    commit(kafka, fields)
    cli.json("topics", "adopt", kafka.topic, "--yes")
    copy_into_new_topic(kafka, kafka.topic, shift=1)
    commit(kafka, fields)
    assert run_to_the_end(kafka) == list(range(10))


def test_an_adopted_partition_that_was_too_short_restarts_even_after_it_has_grown(kafka, cli):
    fields = handle_ten(kafka)
    copy_into_new_topic(kafka, kafka.topic, count=3)
    commit(kafka, fields)
    assert "restarts at 0" in cli.json("topics", "adopt", kafka.topic, "--yes")[0]["partitions"][0]["effect"]
    kafka.send(*range(3, 20))
    assert run_to_the_end(kafka, on_new_topic_id="wait") == list(range(20))


def replay_three_of_five(kafka, letters):
    prepare(kafka)
    kafka.send_all((letter(kafka, n) for n in range(5)), kafka.dlq)
    assert letters.replay(limit=3).done == 3


def test_marks_survive_a_copy_of_the_dlq(kafka, letters):
    replay_three_of_five(kafka, letters)
    copy_into_new_topic(kafka, kafka.dlq)
    assert (letters.stats().pending, letters.replay().done, letters.stats().pending) == (2, 2, 0)


def test_marks_without_a_matching_witness_need_an_adoption(kafka, letters, cli, caplog):
    replay_three_of_five(kafka, letters)
    copy_into_new_topic(kafka, kafka.dlq, shift=1)
    assert letters.stats().pending == 5
    assert f"{kafka.dlq} has a new id" in errors(caplog)[0]
    with DeadLetters(kafka.config(on_new_topic_id="wait")) as waiting:
        with pytest.raises(RedriveError, match=f"redrive topics adopt {kafka.dlq}"):
            waiting.replay()
        cli.json("topics", "adopt", kafka.dlq, "--yes")
        assert waiting.replay().done == 2


@pytest.mark.parametrize(("shift", "calls"), [(0, 1), (1, 0)])
def test_a_command_survives_a_copy_of_its_level_only_if_the_witness_matches(kafka, cli, shift, calls):
    ladder = [{"delay": "1h"}, *kafka.settings()["retry_levels"][1:]]
    kafka.create()
    kafka.send(1)
    with Service(kafka.config(Recorder(lambda _: ConnectionError()), retry_levels=ladder)):
        kafka.read(kafka.fast, 1)
    cli.json("retries", "run-now", "--yes")
    copy_into_new_topic(kafka, kafka.fast, shift=shift)
    handler = Recorder()
    with Service(kafka.config(handler, retry_levels=ladder)):
        wait_until(
            lambda: kafka.commits(f"{kafka.group}-retry-fast", kafka.fast) and len(handler.calls) >= calls
        )
    assert len(handler.calls) == calls


def test_marks_do_not_hide_the_dead_letters_that_follow_a_truncation(kafka, letters, caplog):
    replay_three_of_five(kafka, letters)
    # A new topic stands in for the truncated one, so the ledger gets the same marks under the new id.
    copy_into_new_topic(kafka, kafka.dlq, count=1)
    new_id = Cluster(Clients(kafka.config())).topic_ids([kafka.dlq])[kafka.dlq]
    marks = [json.loads(each.value) | {"log": new_id} for each in kafka.read(ledger_of(kafka.dlq))]
    kafka.send(*marks, topic=ledger_of(kafka.dlq))
    kafka.send_all((letter(kafka, n) for n in range(100, 106)), kafka.dlq)
    assert [each.message.offset for each in letters.list()] == [0, *range(100, 106)]
    assert "has lost records" in errors(caplog)[0]
    assert (letters.discard().done, letters.stats().pending) == (7, 0)
