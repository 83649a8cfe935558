import sys
from dataclasses import replace

import pytest

from redrive import Config
from redrive.config.plan import plan_of
from redrive.core.blocking import looker
from redrive.core.blocking.look import KeyIds
from redrive.core.blocking.looker import Looker
from redrive.core.model.record import Origin
from redrive.core.stored.checkpoint import Checkpoint, decode_checkpoint
from redrive.core.stored.checkpoint_records import split
from redrive.core.stored.ledger import Action, Entry
from redrive.testing.memory import MemoryKafka, MemoryLog
from tests.support.engine_driver import START, retry_headers

FAST, WAITING = "t-retry-fast", "t-retry-waiting"
DUE = int(START * 1000)


class Looking:
    def __init__(self, **settings):
        handlers = {"default": {"call": print, "aliases": ["old"]}, "other": {"call": print}}
        self.plan = plan_of(Config(group="g", topics="t", handlers=handlers, **settings))
        self.kafka = MemoryKafka()
        self.look = Looker(self.plan, self.kafka).look

    def write(self, topic, *keys, **block):
        for key in keys:
            self.kafka.topics[topic].append(
                key and key.encode(), b"x" * 100, retry_headers(START, **block), START
            )

    def commit(self, topic, checkpoint, limit=sys.maxsize):
        self.kafka.committed[topic, 0] = checkpoint.offset, checkpoint.encode(limit)

    def ids(self, *keys, handler="default"):
        return {KeyIds(self.plan).of(handler, Origin("t", 0, 0, 0), key.encode()) for key in keys}


def test_a_copy_blocks_its_key_until_its_stage_has_committed_it():
    looking = Looking()
    looking.write(FAST, "a", "b", "c")
    assert looking.look().retrying == looking.ids("a", "b", "c")
    looking.commit(FAST, Checkpoint(0, end=2, due_by=DUE, open=(0,)))
    assert looking.look().retrying == looking.ids("a", "c")


def test_null_keys_and_other_groups_block_nothing():
    looking = Looking()
    looking.write(FAST, None)
    looking.write(FAST, "a", group="another")
    assert not looking.look().retrying


def test_an_alias_blocks_its_handler_and_an_unknown_handler_blocks_every_handler():
    looking = Looking()
    looking.write(FAST, "a", handler="old")
    looking.write(FAST, "b", handler="unknown")
    looking.write(WAITING, "c", handler="unknown")
    assert looking.look().retrying == looking.ids("a", "b", "c") | looking.ids("b", "c", handler="other")


def test_copies_below_the_logs_start_or_in_a_replaced_log_are_forgotten():
    looking = Looking()
    looking.write(FAST, "a", "b")
    looking.look()
    looking.kafka.topics[FAST].delete_below(1)
    assert looking.look().retrying == looking.ids("b")
    looking.kafka.topics[FAST] = MemoryLog(FAST)
    looking.write(FAST, "c")
    assert looking.look().retrying == looking.ids("c")


def test_copies_block_again_when_their_stages_offsets_are_reset():
    looking = Looking()
    looking.write(FAST, "a")
    looking.commit(FAST, Checkpoint(1))
    assert not looking.look().retrying
    looking.kafka.committed.clear()
    assert looking.look().retrying == looking.ids("a")


def test_a_level_that_only_a_commit_names_is_read_for_as_long_as_it_has_copies():
    looking = Looking()
    looking.write("t-retry-extra", "a")
    looking.commit(FAST, Checkpoint(0, levels=("retry-fast", "retry-extra")))
    assert looking.look().retrying == looking.ids("a")
    looking.commit(FAST, Checkpoint(0))
    assert looking.look().retrying == looking.ids("a")
    looking.commit("t-retry-extra", Checkpoint(1))
    assert not looking.look().retrying


@pytest.mark.parametrize("is_seen_early", [False, True])
def test_a_checkpoint_that_does_not_fit_is_read_from_its_records(is_seen_early):
    looking, keys = Looking(), [str(number) for number in range(300)]
    looking.write(WAITING, *keys)
    whole = Checkpoint(0, end=300, due_by=DUE, open=tuple(number * number for number in range(17)))
    log = looking.kafka.topics[WAITING]
    offsets = tuple(
        log.append(None, *each, START).offset
        for each in split(whole, "g-retry-waiting", ("t-retry-waiting", 0), START)
    )
    if is_seen_early:
        looking.look()
    looking.commit(WAITING, replace(whole, whole=offsets), limit=125)
    assert decode_checkpoint(looking.kafka.committed[WAITING, 0][1]).end < 300
    assert looking.look().waiting.keys() == looking.ids(*map(str, whole.open))


def test_a_dead_letter_blocks_only_with_hold_key_and_only_until_it_is_marked():
    plain, looking = Looking(), Looking(dlq={"hold_key": True})
    for each in (plain, looking):
        each.write("t-dlq", "a", **{"origin-offset": b"9"})
        each.write("t-dlq", "a", **{"origin-offset": b"4"})
    (key,) = looking.ids("a")
    assert (plain.look().letters, looking.look().letters) == ({}, {key: 4})
    place = {"topic": "t-dlq", "topic_id": "", "partition": 0, "offsets": [(1, 2)]}
    looking.kafka.entries = [Entry(action=Action.DISCARD, group="g", by="", at=0, **place)]
    assert looking.look().letters == {key: 9}
    looking.kafka.entries = []
    assert looking.look().letters == {key: 4}


def test_under_another_ordering_only_the_waiting_topic_blocks():
    looking = Looking(ordering="key")
    looking.write(FAST, "a")
    looking.write(WAITING, "b")
    assert (looking.look().retrying, looking.look().waiting.keys()) == (set(), looking.ids("b"))


@pytest.mark.parametrize("limit", ["count", "bytes"])
def test_a_partition_is_capped_while_it_has_too_many_copies(monkeypatch, limit):
    monkeypatch.setattr(looker, "MAX_COPIES", 10 if limit == "count" else 1000)
    length = MemoryLog("t").append(b"a", b"x" * 100, retry_headers(START), START).length
    looking = Looking(buffer={"scratch": 2 * 9 * length, "bytes": length // 2} if limit == "bytes" else {})
    looking.write(WAITING, *"abcdefghi")
    assert not looking.look().capped
    looking.write(WAITING, "j")
    assert looking.look().capped == {("t", 0)}
    looking.commit(WAITING, Checkpoint(1))
    assert not looking.look().capped
