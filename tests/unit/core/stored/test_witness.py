import json
from dataclasses import replace
from random import Random

import pytest

from redrive.adapters.kafka.consume.witness_tracker import WitnessTracker
from redrive.core.buffer.offset_tracker import OffsetTracker
from redrive.core.model.record import make_record
from redrive.core.stored.checkpoint import Checkpoint, inherit
from redrive.core.stored.witness import Witness, witness_of

REF = "t", 0


def record(offset=9, timestamp=1000, key=b"k", value=b"v", headers=(("h", b"1"),)):
    return make_record(*REF, offset, timestamp, key, value, list(headers))


def test_the_stored_form_of_a_witness_never_changes():
    assert witness_of(record()).encode() == "9:1000:0aac05948ecc2c16"


@pytest.mark.parametrize(
    "change",
    [{"timestamp": 1}, {"key": None}, {"key": b"kv", "value": b""}, {"value": b"w"}, {"headers": ()}],
)
def test_any_difference_gives_another_witness(change):
    assert witness_of(record(**change)) != witness_of(record())


@pytest.mark.parametrize("damage", [7, [], "9:1000", "x" * 30])
def test_a_damaged_witness_does_not_hide_a_new_id(damage):
    metadata = json.dumps(json.loads(Checkpoint(5, topic_id="old").encode()) | {"witness": damage})
    assert inherit(5, metadata, topic_id="new", first=0, end=9) == Checkpoint(0, topic_id="new")


def test_the_witness_is_dropped_before_the_topics_id():
    bare = Checkpoint(5, topic_id="old")
    assert replace(bare, witness=witness_of(record())).encode(len(bare.encode())) == bare.encode()


def test_a_kept_commit_finishes_what_it_did_below_the_witness_and_nothing_above():
    def finished(checkpoint):
        progress = OffsetTracker(checkpoint, keyed=True)
        unread = [record(n, key=b"%d" % (n % 7)) for n in range(checkpoint.offset, 40)]
        return {*range(checkpoint.offset), *(each.offset for each in unread if not progress.read(each))}

    for rng in map(Random, range(300)):
        offset, limit = rng.randrange(20), rng.randrange(1, 40)
        open = (offset, *sorted(rng.sample(range(offset + 1, 30), 3)))
        old = Checkpoint(offset, 31, 0, open, rng.random() < 0.5, "old", handled={"a": [(offset, 35)]})
        kept = inherit(offset, old.encode(), topic_id="new", first=0, end=40, same_below=limit)
        assert finished(kept) == finished(old) & set(range(limit))
        assert all(end <= limit for ranges in kept.handled.values() for _, end in ranges)
        assert kept.topic_id == "new"


@pytest.fixture
def read_at(monkeypatch):
    def read(tracker, now, offset):
        with monkeypatch.context() as patch:
            patch.setattr("time.monotonic", lambda: now)
            tracker.read(record(offset))

    return read


def test_a_record_is_a_witness_only_once_the_id_was_seen_after_its_read(read_at):
    tracker = WitnessTracker()
    tracker.take_over(REF, None)
    read_at(tracker, 10, offset=1)
    assert (tracker.confirm([REF], asked_at=9), tracker.witness(REF)) == ([], None)
    read_at(tracker, 12, offset=2)
    assert (tracker.confirm([REF], asked_at=11), tracker.witness(REF).offset) == ([REF], 1)
    assert (tracker.confirm([REF], asked_at=13), tracker.witness(REF).offset) == ([REF], 2)
    assert tracker.unconfirmed([REF]) == []


def test_an_inherited_witness_stays_until_a_later_record_is_read(read_at):
    tracker, inherited = WitnessTracker(), Witness(50, 0, "0" * 16)
    tracker.take_over(REF, inherited)
    read_at(tracker, 10, offset=1)
    assert (tracker.confirm([REF], asked_at=11), tracker.witness(REF)) == ([], inherited)
