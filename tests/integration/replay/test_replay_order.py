"""Under strict order, a replay keeps each key's order and does not undo newer work."""

import json
import os
import pty
import subprocess
import sys
from random import Random

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from redrive import BusinessError, DeadLetters, RedriveError, Service
from redrive.adapters.kafka.errors import Denied
from redrive.ops.replay.key_order import KeyOrder
from tests.support.handlers import Recorder, always
from tests.support.letters import letter, prepare
from tests.support.waiting import wait_until


def rejects(*values):
    """Returns a handler that rejects these values until they are replayed."""
    return Recorder(lambda message: message.value in values and not message.replays and BusinessError())


def run_service(kafka, handler, *values, **settings):
    """Creates the source, and runs the service until it has finished these messages of one key."""
    kafka.create()
    kafka.send(*values, key="k")
    with Service(kafka.config(handler, **settings)):
        kafka.wait_until_finished()


def ids_in(kafka, topic):
    return [json.loads(each.value)["id"] for each in kafka.read(topic)]


def test_three_letters_of_a_key_run_in_order_although_the_first_fails_once(kafka, letters):
    kafka.create()
    kafka.send(1, 2, 3, key="k")
    with Service(kafka.config(handler := always(BusinessError()))):
        kafka.read(kafka.dlq, 3)
        handler.error = lambda message: (message.value, message.attempt) == (1, 1) and TimeoutError()
        outcome = letters.replay(wait=True)
        assert handler.values[3:] == [1, 1, 2, 3]
    assert (outcome.succeeded, outcome.held_back, outcome.superseded) == (3, 0, 0)


def test_a_superseded_letter_stays_pending_until_the_check_is_turned_off(kafka, cli, letters):
    run_service(kafka, rejects(1, 3), 1, 2, 3)
    done = cli("dlq", "replay", "--yes")
    assert done.stdout == "1 replayed, 1 held back.\n"
    assert "1 held back: the service has gone on to a newer message" in done.stderr
    assert "--no-check-superseded" in done.stderr
    assert [each.message.value for each in letters.list()] == [1]
    assert cli("dlq", "replay", "--yes", "--no-check-superseded").stdout == "1 replayed.\n"


@pytest.mark.parametrize(("answer", "pending"), [("y", 0), ("n", 1)])
def test_on_a_terminal_it_asks_about_superseded_letters(kafka, cli, letters, tmp_path, answer, pending):
    run_service(kafka, rejects(1, 3), 1, 2, 3)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\ny\n".encode())
    command = [sys.executable, "-m", "redrive", "dlq", "replay"]
    done = subprocess.run(command, stdin=terminal, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    os.close(keyboard)
    os.close(terminal)
    assert "Send them too?" in done.stderr
    assert (done.returncode, letters.stats().pending) == (0, pending)


def test_a_newer_message_that_main_has_not_reached_supersedes_nothing(kafka, letters):
    run_service(kafka, handler := rejects(1), 1)
    kafka.send(2, key="k")
    assert letters.replay().done == 1
    with Service(kafka.config(handler)):
        kafka.wait_until_finished()
    assert handler.values == [1, 1, 2]


def test_a_message_that_succeeds_during_the_confirmation_supersedes(kafka, letters):
    kafka.create()
    kafka.send(1, key="k")

    def confirm(outcome):
        kafka.send(2, key="k")
        kafka.wait_for_commit()
        return outcome.selected == 1

    with Service(kafka.config(rejects(1))):
        kafka.read(kafka.dlq, 1)
        outcome = letters.replay(confirm=confirm)
    assert (outcome.done, outcome.held_back, letters.stats().pending) == (0, 1, 1)


@pytest.mark.parametrize("loss", ["deleted", "recreated"])
def test_a_letter_stays_pending_if_the_source_cannot_tell(kafka, letters, loss):
    run_service(kafka, rejects(1), 1)
    if loss == "deleted":
        place = TopicPartition(kafka.topic, 0, 1)
        [future.result() for future in kafka.admin.delete_records([place]).values()]
    else:
        kafka.delete(kafka.topic)
        kafka.create()
        kafka.send(1, key="k")
    outcome = letters.replay()
    assert (outcome.done, outcome.superseded, outcome.maybe_superseded) == (0, 0, 1)
    assert letters.replay(check_superseded=False).done == 1


def test_a_letter_with_a_key_stays_pending_if_the_source_may_not_be_read(kafka, letters, monkeypatch):
    def deny(*_):
        raise Denied("Reading the source is not allowed.")

    prepare(kafka)
    kafka.send_all([letter(kafka, 0, key="k"), letter(kafka, 1)], kafka.dlq)
    monkeypatch.setattr(KeyOrder, "read_source", deny)
    outcome = letters.replay()
    assert (outcome.done, outcome.superseded, outcome.maybe_superseded) == (1, None, 1)
    assert any("not allowed" in note for note in outcome.notes)


def test_a_newer_letter_that_is_not_selected_supersedes_nothing(kafka, letters):
    run_service(kafka, rejects(1, 2), 1, 2)
    assert letters.replay(ids=[f"{kafka.dlq}:0:0"]).done == 1


def test_superseded_letters_do_not_use_up_the_limit(kafka, letters):
    run_service(kafka, rejects(1, 3, 4), 1, 2, 3, 4)
    assert letters.replay(limit=1).done == 1
    assert [each.message.value for each in letters.list()] == [1, 4]


def test_a_limit_takes_the_oldest_letters_of_a_key(kafka, letters):
    prepare(kafka)
    kafka.send_all((letter(kafka, n, key="k") for n in (3, 2, 1, 0)), kafka.dlq)
    for _ in range(2):
        assert letters.replay(limit=2, check_superseded=False).done == 2
    assert ids_in(kafka, kafka.waiting) == [0, 1, 2, 3]


def test_a_keys_letters_in_several_partitions_of_the_dlq_are_sent_in_order(kafka, letters):
    prepare(kafka, partitions=2)
    kafka.send_all((letter(kafka, n, key="k") | {"partition": 1 - n // 2 % 2} for n in range(6)), kafka.dlq)
    letters.replay(check_superseded=False)
    assert ids_in(kafka, kafka.waiting) == list(range(6))
    assert kafka.ends(kafka.waiting) == {0: 6, 1: 0}


def test_a_refused_write_is_not_overtaken(kafka, letters):
    prepare(kafka)
    kafka.alter(kafka.waiting, max_message_bytes=33_000)
    dead = [letter(kafka, n, key="k") for n in range(3)]
    dead[1]["value"] = Random(0).randbytes(100_000)
    kafka.send_all(dead, kafka.dlq)
    with pytest.raises(RedriveError, match="too large"):
        letters.replay(check_superseded=False)
    assert (ids_in(kafka, kafka.waiting), letters.stats().pending) == ([0], 2)


def test_a_letter_follows_its_keys_waiting_copies_after_partitions_were_added(kafka, letters):
    prepare(kafka)
    dead = [letter(kafka, n, key=key, partition=1) for n, key in enumerate("aab")]
    kafka.send_all(dead, kafka.dlq)
    letters.replay(limit=1, check_superseded=False)
    kafka.admin.create_partitions([NewPartitions(kafka.waiting, 2)])[kafka.waiting].result()
    wait_until(lambda: len(kafka.topics()[kafka.waiting].partitions) == 2)
    letters.replay(check_superseded=False)
    assert sorted((each.key, each.partition) for each in kafka.read(kafka.waiting)) == [
        (b"a", 0),
        (b"a", 0),
        (b"b", 1),
    ]


def test_a_chosen_level_gets_one_letter_of_a_key_at_a_time(kafka, letters):
    prepare(kafka)
    kafka.send_all([letter(kafka, 1, key="k"), letter(kafka, 0, key="k"), letter(kafka, 2)], kafka.dlq)
    first, second = (letters.replay(to_level=1, check_superseded=False) for _ in range(2))
    assert (first.done, second.done, second.held_back) == (2, 0, 1)
    assert "one at a time" in second.notes[0]
    assert ids_in(kafka, kafka.fast) == [0, 2]


def test_another_ordering_replays_to_the_first_level(kafka):
    run_service(kafka, rejects(1), 1, 2, ordering="key")
    assert DeadLetters(kafka.config(ordering="key")).replay().done == 1
    assert (kafka.count(kafka.fast), kafka.count(kafka.waiting)) == (1, 0)


@pytest.mark.parametrize(("retention", "held_back"), [("14d", 0), ("100ms", 1)])
def test_under_latest_the_source_is_searched_once_redis_may_have_forgotten(kafka, retention, held_back):
    run_service(kafka, rejects(1, 3), 1, 2, 3)
    latest = {"ordering": "latest", "idempotency": {}, "retry_levels": [{"delay": "10ms", "max_attempts": 1}]}
    outcome = DeadLetters(kafka.config(print, **latest, max_delay="20ms", retry_retention=retention)).replay()
    assert (outcome.selected, outcome.held_back) == (2 - held_back, held_back)
