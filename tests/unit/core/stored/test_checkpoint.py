from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from redrive.core.buffer.offset_tracker import OffsetTracker
from redrive.core.model.record import Record
from redrive.core.stored.checkpoint import METADATA_LIMIT, Checkpoint, CheckpointReader, inherit
from tests.support.programs import ROOT


def record(offset, key=None, due=0):
    return Record("t", 0, offset, 0, key, b"", due=due)


def stored(checkpoint, limit=METADATA_LIMIT):
    return inherit(
        checkpoint.offset, checkpoint.encode(limit), topic_id=checkpoint.topic_id, first=0, end=2**63
    )


def still_to_do(checkpoint, log):
    progress = OffsetTracker(checkpoint, keyed=False)
    return {each.offset for each in log if each.offset >= checkpoint.offset and progress.read(replace(each))}


def random_log(rng, *, timed):
    keys = [None, *(bytes([n]) for n in range(rng.randint(1, 8)))]
    offsets = sorted(rng.sample(range(400), rng.randint(1, 120)))
    return [record(offset, rng.choice(keys), rng.randint(0, 50) * timed) for offset in offsets]


@pytest.mark.parametrize("seed", range(300))
def test_no_chain_of_handovers_loses_a_record(seed):
    rng = Random(seed)
    timed = rng.random() < 0.5
    log, finished, committed = random_log(rng, timed=timed), set(), Checkpoint(0)
    for _owner in range(12):
        progress = OffsetTracker(committed, keyed=not timed and rng.random() < 0.7)
        unread = [replace(each) for each in log if each.offset >= committed.offset]
        for _ in range(rng.randint(0, 150)):
            move = rng.random()
            if move < 0.55 and unread:
                progress.read(unread.pop(0))
            elif move < 0.85 and progress._unfinished:
                chosen = rng.choice(list(progress._unfinished.values()))
                progress.finish(chosen)
                finished.add(chosen.offset)
            elif move < 0.87:
                log = [each for each in log if rng.random() < 0.9]  # compaction
            else:
                committed = stored(progress.checkpoint(), rng.choice([0, 110, 120, METADATA_LIMIT]))
                assert {each.offset for each in log} - finished <= still_to_do(committed, log)


@pytest.mark.parametrize("seed", range(200))
def test_clean_handovers_repeat_nothing(seed):
    rng = Random(seed)
    timed = rng.random() < 0.5
    log, finished, committed = random_log(rng, timed=timed), set(), Checkpoint(0)
    for _owner in range(8):
        progress = OffsetTracker(committed, keyed=not timed)
        reach = max(committed.end, rng.randint(0, 500))
        for each in log:
            if committed.offset <= each.offset < reach:
                progress.read(replace(each))
        for _ in range(min(rng.randint(0, 25), len(progress._unfinished))):
            chosen = rng.choice(list(progress._unfinished.values()))
            if not timed:
                chosen = next(each for each in progress._unfinished.values() if each.key == chosen.key)
            progress.finish(chosen)
            finished.add(chosen.offset)
            if rng.random() < 0.3:
                progress.checkpoint()
        committed = stored(progress.checkpoint())
        assert still_to_do(committed, log) == {each.offset for each in log} - finished


def test_a_backlog_that_runs_by_due_time_needs_no_open_offsets():
    rng, progress = Random(0), OffsetTracker(Checkpoint(0), keyed=False)
    log = [record(offset, due=due) for offset, due in enumerate(rng.sample(range(10**6), 50_000))]
    for each in log:
        progress.read(each)
    for each in sorted(log, key=lambda each: each.due)[:25_000]:
        progress.finish(each)
    assert progress.checkpoint().open == ()
    assert len(still_to_do(stored(progress.checkpoint()), log)) == 25_000


def test_a_blocked_key_costs_one_entry():
    progress = OffsetTracker(Checkpoint(0), keyed=True)
    log = [record(offset, b"blocked" if offset % 2 else b"free") for offset in range(1001)]
    for each in log:
        progress.read(each)
    for each in log[::2]:
        progress.finish(each)
    assert progress.checkpoint().open == (1,)


def test_the_checkpoint_is_void_from_an_open_offset_that_compaction_removed():
    log = [record(0, b"a"), record(1, b"b"), record(3, b"b"), record(4, b"c")]
    assert still_to_do(Checkpoint(0, end=5, open=(0, 2), keyed=True), log) == {0, 3, 4}


def test_an_inherited_checkpoint_is_committed_unchanged_until_its_end_is_read():
    inherited = Checkpoint(0, end=10, due_by=5)
    progress = OffsetTracker(inherited, keyed=False)
    progress.read(first := record(0, due=9))
    progress.finish(first)
    assert progress.checkpoint() == inherited


def test_due_by_falls_again_once_the_commit_has_passed_what_ran_early():
    progress = OffsetTracker(Checkpoint(0), keyed=False)
    early, waiting, done = record(0, due=900), record(1, due=20), record(2, due=10)
    for each in (early, waiting, done):
        progress.read(each)
    progress.finish(early)
    progress.checkpoint()
    progress.finish(done)
    assert progress.checkpoint() == Checkpoint(1, end=3, due_by=10)


def test_open_offsets_that_do_not_fit_lower_the_end():
    offsets = tuple(sorted(Random(0).sample(range(10**7), 20_000)))
    whole = Checkpoint(0, end=10**7, open=offsets)
    assert 3900 < len(whole.encode()) <= METADATA_LIMIT
    assert stored(whole) == whole.cut(stored(whole).end)


@given(
    st.integers(0, 2**62), st.sets(st.integers(0, 2**40), max_size=200), st.integers(0, 2**62), st.booleans()
)
def test_what_is_written_reads_back(offset, gaps, due_by, keyed):
    checkpoint = Checkpoint(
        offset, offset + 2**41, due_by, tuple(sorted(offset + gap for gap in gaps)), keyed, "id"
    )
    assert stored(checkpoint) == checkpoint


@given(st.text() | st.none())
def test_unreadable_metadata_claims_nothing(metadata):
    assert inherit(5, metadata, topic_id="", first=0, end=99) == Checkpoint(5)


def test_metadata_for_another_offset_or_past_the_logs_end_claims_nothing():
    metadata = Checkpoint(5, end=50).encode()
    assert inherit(4, metadata, topic_id="", first=0, end=99) == Checkpoint(4)
    assert inherit(5, metadata, topic_id="", first=0, end=49) == Checkpoint(5)


def test_a_commit_for_a_topic_since_recreated_starts_over():
    metadata = Checkpoint(5, end=50, topic_id="old").encode()
    assert inherit(5, metadata, topic_id="new", first=0, end=99) == Checkpoint(0, topic_id="new")


def test_the_stored_format_is_pinned():
    golden = (ROOT / "tests/golden/checkpoint.json").read_text().strip()
    checkpoint = Checkpoint(1000, 5000, 1_800_000_000_000, (1000, 1001, 4200), True, "MkU3OEVBNTcwNTJENDM2Qg")
    assert inherit(1000, golden, topic_id=checkpoint.topic_id, first=0, end=5000) == checkpoint
    assert checkpoint.encode() == golden


@given(st.permutations(range(8)))
def test_a_levels_checkpoint_answers_for_any_record_in_any_order(offsets):
    reader = CheckpointReader(Checkpoint(2, end=7, due_by=100, open=(2, 4)))
    finished = {each for each in offsets if reader.is_finished(each, due=101 if each in (0, 5) else 100)}
    assert finished == {0, 1, 3, 6}
