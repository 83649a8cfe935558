"""Tests that commands which run at the same time agree."""

import pytest

from redrive import ConfigError, DeadLetters
from redrive.adapters.kafka.ledger import LedgerWriter
from tests.support.letters import letter, prepare
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def _dead_letters(kafka):
    prepare(kafka)
    kafka.send_all((letter(kafka, n) for n in range(60)), kafka.dlq)


@pytest.mark.parametrize("command", ["discard", "purge"])
def test_a_replay_stops_after_its_batch_when_the_rest_is_discarded_or_purged(kafka, letters, command):
    def after_a_batch(step, done, _total):
        if (step, done) == ("Replaying", 10):
            getattr(letters, command)(status="pending")

    outcome = DeadLetters(kafka.config(), progress=after_a_batch).replay(batch_size=10)
    assert (outcome.done, kafka.count(kafka.fast), letters.stats().pending) == (10, 10, 0)
    assert outcome.notes[-1].startswith("50 left alone")


def test_a_replay_that_sees_its_marks_answer_late_reads_the_ledger_again(kafka, letters, monkeypatch):
    def write_and_stall(*arguments):
        monkeypatch.setattr(LedgerWriter, "write", write)
        positions = write(*arguments)
        DeadLetters(kafka.config()).discard()
        return positions

    write = LedgerWriter.write
    monkeypatch.setattr(LedgerWriter, "write", write_and_stall)
    assert (letters.replay(batch_size=10).done, kafka.count(kafka.fast)) == (10, 10)


@pytest.mark.parametrize("status", ["discarded", "all"])
def test_two_replays_of_letters_that_are_not_pending_send_each_once(kafka, letters, status):
    letters.discard()
    other = DeadLetters(kafka.config())
    outcome = letters.replay(status=status, confirm=lambda _: other.replay(status=status, limit=40).done)
    assert (outcome.selected, outcome.done, kafka.count(kafka.fast)) == (60, 20, 60)


def test_the_command_line_says_what_a_replay_left_to_another_command(kafka, letters, cli, capfd):
    replay = cli.start("dlq", "replay", "--yes", "--rate", "1/s")
    wait_until(lambda: kafka.count(kafka.fast))
    letters.discard()
    sent = kafka.count(kafka.fast)
    assert replay.wait(60) == 0
    assert kafka.count(kafka.fast) <= sent + 1
    errors = capfd.readouterr().err
    assert (errors.count("left alone"), errors.count("None of them has a newer record")) == (1, 1)


def test_a_discard_leaves_what_was_replayed_since_its_preview(kafka, letters):
    outcome = letters.discard(confirm=lambda _: DeadLetters(kafka.config()).replay(limit=25).done)
    counts = [letters.stats(status=status).selected for status in ("replayed", "discarded")]
    assert (outcome.done, counts) == (35, [25, 35])


def test_a_listing_ends_when_its_letters_are_purged(letters):
    listing = letters.list()
    assert letters.purge(status="all").done == 60
    assert list(listing) == []


def test_an_export_does_not_replace_a_file_that_appears_while_it_runs(letters, tmp_path):
    path = tmp_path / "letters.jsonl"
    with pytest.raises(ConfigError, match="exists"):
        letters.export(path, filter=lambda _: path.write_text("another export"))
    assert [each.read_text() for each in tmp_path.iterdir()] == ["another export"]
