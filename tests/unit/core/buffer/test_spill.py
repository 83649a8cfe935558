from itertools import pairwise
from random import Random

import pytest

from redrive.adapters.log import Throttle
from redrive.adapters.scratch import ScratchFile
from redrive.core.orders import Pause, Reload
from redrive.core.stored.ledger import Action, Entry
from tests.support.engine_driver import DOWN, START, Bench, retry_headers
from tests.system.simulation.cluster import MemoryScratch


@pytest.fixture(params=["file", "memory"])
def scratch(request):
    return ScratchFile(1 << 30, Throttle()) if request.param == "file" else MemoryScratch()


def waiting(scratch, waits, **settings):
    bench = Bench(scratch, buffer={"records": 20}, **settings)
    for wait in waits:
        bench.feed(None, level=1, headers=retry_headers(START + wait), value=b"\0" * 1000)
    return bench


def run_all(bench, level):
    ran = []
    while bench.running or bench.engine.next_step < float("inf"):
        if not bench.running:
            bench.step(max(bench.engine.next_step - bench.now, 0))
        for offset in bench.offsets(level):
            ran.append((offset, bench.now))
            bench.end(offset, level=level)
    return ran


def test_a_slot_gives_back_its_pieces_once(scratch):
    assert scratch.put({1: b"a\0\xff", 2: b"b"})
    assert scratch.put({1: b"\0c"})
    scratch.drop([2])
    assert [scratch.take(slot) for slot in (1, 1, 2)] == [b"a\0\xff\0c", b"", b""]


def test_far_more_retries_than_the_buffer_holds_each_run_at_their_time(scratch):
    waits = Random(0).sample(range(10, 1000), 500)
    bench = waiting(scratch, waits)
    assert (bench.orders, bench.checkpoint(1).offset) == ([], 0)
    assert sorted(run_all(bench, 1)) == [(offset, START + wait) for offset, wait in enumerate(waits)]
    assert bench.checkpoint(1).offset == 500


def test_a_full_file_leaves_records_in_the_buffer():
    bench = waiting(ScratchFile(100_000, Throttle()), range(100, 300))
    assert bench.orders == [Pause(bench.id(1))]
    assert bench.engine.stages[1].partitions[bench.id(1)].progress.position > 20


def test_a_lost_file_has_the_partition_read_again_and_nothing_committed(scratch):
    bench = waiting(scratch, [100, 1])
    scratch.close()
    assert [offset for offset, _ in run_all(bench, 1)] == [1]
    assert (bench.orders, bench.checkpoint(1).offset) == ([Reload(bench.id(1))], 0)


def test_a_crowded_second_comes_back_a_little_at_a_time(scratch):
    bench = Bench(scratch)
    for _ in range(1000):
        bench.feed(None, level=1, headers=retry_headers(START + 100), value=b"\0" * 1000)
    stow, counts = bench.engine.stages[1].partitions[bench.id(1)].stow, [1000]
    while stow.count:
        bench.step(bench.engine.next_step - bench.now)
        counts.append(stow.count)
    assert max(before - after for before, after in pairwise(counts)) < 200
    assert bench.now < START + 100


def test_the_commit_stays_below_records_that_are_stowed_a_second_time(scratch, monkeypatch):
    monkeypatch.setattr("redrive.core.buffer.delay_queue._FULL_SLOT", 2000)
    bench = Bench(scratch)
    for _ in range(3):
        bench.feed(None, level=1, headers=retry_headers(START + 100), value=b"\0" * 1000)
    place = {"topic": "t-retry-fast", "log": "", "partition": 0}
    bench.engine.commanded(Entry(action=Action.RUN_NOW, group="g", by="", at=0, offsets=[(1, 2)], **place))
    bench.step()
    bench.end(1, level=1)
    assert (bench.checkpoint(1).offset, bench.checkpoint(1).open) == (0, (0,))


def test_run_now_reaches_stowed_retries_and_the_checkpoint_keeps_the_others(scratch):
    bench = waiting(scratch, [100, 200, 200, 300])
    place = {"topic": "t-retry-fast", "log": "", "partition": 0}
    bench.engine.commanded(Entry(action=Action.RUN_NOW, group="g", by="", at=0, offsets=[(2, 3)], **place))
    bench.step()
    bench.end(2, level=1)
    assert (bench.running, bench.checkpoint(1).open) == ([], (0, 1))


def test_a_blocked_keys_messages_leave_the_buffer_to_other_keys(scratch):
    bench = Bench(scratch, ordering="strict", buffer={"records": 20})
    bench.feed("blocked")
    bench.end(0, DOWN)
    for _ in range(500):
        bench.feed("blocked")
    bench.feed("free")
    bench.end(501)
    assert (bench.orders, bench.checkpoint().open) == ([], (0,))
    bench.step(2)
    ran = []
    while bench.running:
        ran += bench.offsets()
        bench.end(ran[-1])
        assert bench.checkpoint().offset == (ran[-1] + 1 if ran[-1] < 500 else 502)
    assert ran == list(range(501))
