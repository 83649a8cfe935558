from itertools import pairwise
from random import Random

import pytest

from redrive.adapters.log import Throttle
from redrive.adapters.scratch import ScratchFile
from redrive.core.buffer.partition_effects import Reload, StopFetching
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.ledger import Action, Entry
from tests.support.engine_driver import START, EngineDriver, retry_headers
from tests.system.simulation.cluster import MemoryScratch


@pytest.fixture(params=["file", "memory"])
def scratch(request):
    return ScratchFile(1 << 30, Throttle()) if request.param == "file" else MemoryScratch()


def waiting(scratch, waits, **settings):
    driver = EngineDriver(scratch, buffer={"records": 20}, **settings)
    for wait in waits:
        driver.feed(None, level=1, headers=retry_headers(START + wait), value=b"\0" * 1000)
    return driver


def run_all(driver, level):
    ran = []
    while driver.running or driver.engine.next_step < float("inf"):
        if not driver.running:
            driver.step(max(driver.engine.next_step - driver.now, 0))
        for offset in driver.offsets(level):
            ran.append((offset, driver.now))
            driver.end(offset, level=level)
    return ran


def test_a_slot_gives_back_its_pieces_once(scratch):
    assert scratch.put({1: b"a\0\xff", 2: b"b"})
    assert scratch.put({1: b"\0c"})
    scratch.drop([2])
    assert [scratch.take(slot) for slot in (1, 1, 2)] == [b"a\0\xff\0c", b"", b""]


def test_far_more_retries_than_the_buffer_holds_each_run_at_their_time(scratch):
    waits = Random(0).sample(range(10, 1000), 500)
    driver = waiting(scratch, waits)
    assert (driver.effects, driver.checkpoint(1).offset) == ([], 0)
    assert sorted(run_all(driver, 1)) == [(offset, START + wait) for offset, wait in enumerate(waits)]
    assert driver.checkpoint(1).offset == 500


def test_a_full_file_leaves_records_in_the_buffer():
    driver = waiting(ScratchFile(100_000, Throttle()), range(100, 300))
    assert driver.effects == [StopFetching(driver.id(1))]
    assert driver.partition(1).tracker.position > 20


def test_a_lost_file_has_the_partition_read_again_and_nothing_committed(scratch):
    driver = waiting(scratch, [100, 1])
    scratch.close()
    assert [offset for offset, _ in run_all(driver, 1)] == [1]
    assert (driver.effects, driver.checkpoint(1).offset) == ([Reload(driver.id(1))], 0)


def test_many_retries_due_in_one_second_are_loaded_a_little_at_a_time(scratch):
    driver = EngineDriver(scratch)
    for _ in range(1000):
        driver.feed(None, level=1, headers=retry_headers(START + 100), value=b"\0" * 1000)
    spill, counts = driver.partition(1).spill, [1000]
    while spill.count:
        driver.step(driver.engine.next_step - driver.now)
        counts.append(spill.count)
    assert max(before - after for before, after in pairwise(counts)) < 200
    assert driver.now < START + 100


def test_a_level_goes_on_fetching_while_many_spilled_retries_are_loaded(scratch, monkeypatch):
    monkeypatch.setattr("redrive.core.buffer.delay_queue._MAX_SLOT_BYTES", 1)
    driver = waiting(scratch, [100] * 50)
    driver.step(99.9)
    assert 0 < driver.partition(1).spill.count < 50
    driver.feed(None, level=1, headers=retry_headers(driver.now))
    assert (driver.effects, driver.offsets(1)) == ([], [50])
    assert sorted(offset for offset, _ in run_all(driver, 1)) == list(range(51))
    assert (driver.checkpoint(1).offset, driver.partition(1).tracker.bytes) == (51, 0)


def test_a_backlog_in_kafka_does_not_keep_overdue_retries_in_the_file(scratch):
    driver, ran = waiting(scratch, [10], concurrency=1), []
    driver.feed(*[None] * 17, level=1, headers=retry_headers(START))
    for _ in range(40):
        ran += driver.offsets(1)
        driver.end(ran[-1], level=1)
        if driver.partition(1).tracker.count < 17:
            driver.feed(None, level=1, headers=retry_headers(driver.now))
        driver.step(1)
    assert 0 in ran


def test_the_commit_stays_below_records_that_are_spilled_a_second_time(scratch, monkeypatch):
    monkeypatch.setattr("redrive.core.buffer.delay_queue._MAX_SLOT_BYTES", 2000)
    driver = EngineDriver(scratch)
    for _ in range(3):
        driver.feed(None, level=1, headers=retry_headers(START + 100), value=b"\0" * 1000)
    place = {"topic": "t-retry-fast", "topic_id": "", "partition": 0}
    driver.engine.commanded(Entry(action=Action.RUN_NOW, group="g", by="", at=0, offsets=[(1, 2)], **place))
    driver.step()
    driver.end(1, level=1)
    assert (driver.checkpoint(1).offset, driver.checkpoint(1).open) == (0, (0,))


def test_run_now_reaches_spilled_retries_and_the_checkpoint_keeps_the_others(scratch):
    driver = waiting(scratch, [100, 200, 200, 300])
    place = {"topic": "t-retry-fast", "topic_id": "", "partition": 0}
    driver.engine.commanded(Entry(action=Action.RUN_NOW, group="g", by="", at=0, offsets=[(2, 3)], **place))
    driver.step()
    driver.end(2, level=1)
    assert (driver.running, driver.checkpoint(1).open) == ([], (0, 1))


def test_a_new_owner_with_a_small_buffer_commits_its_work_inside_the_inherited_checkpoint(scratch):
    driver = EngineDriver(scratch, buffer={"records": 10})
    driver.assign(inherited=Checkpoint(1, end=101, open=(1,), keyed=True))
    driver.logs[driver.id()].end = 1
    driver.feed(*["a"] * 99, "b")
    for offset in range(1, 100):
        assert driver.checkpoint() == Checkpoint(offset, end=101, open=(offset,), keyed=True)
        assert driver.partition().tracker.count <= 20
        driver.end(offset)
        driver.step(0.05)
    assert (driver.running, driver.checkpoint()) == ([], Checkpoint(101))
