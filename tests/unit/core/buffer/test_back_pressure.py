import pytest

from redrive.core.buffer.partition_effects import StartFetching, StopFetching
from redrive.core.queues.key_queues import MAX_WAITING_JOBS
from tests.support.engine_driver import DOWN, EngineDriver


@pytest.mark.parametrize("buffer", [{"records": 10}, {"bytes": 5020}])
def test_fetching_stops_at_the_partitions_share_and_starts_again_where_it_stopped(buffer):
    driver = EngineDriver(buffer=buffer)
    driver.assign(number=1)
    driver.feed(*[None] * 8)
    assert (driver.offsets(), driver.effects) == ([0, 1, 2, 3, 4], [StopFetching(driver.id())])
    driver.end(0)
    driver.end(1)
    assert driver.effects[1:] == [StartFetching(driver.id(), 5)]


def test_a_blocked_partition_is_stopped_alone_and_the_other_goes_on():
    driver = EngineDriver(
        ordering="strict", breaker={"adaptive": False}, buffer={"records": 4 * MAX_WAITING_JOBS}
    )
    driver.assign(number=1)
    driver.feed(*map(str, range(3 * MAX_WAITING_JOBS)))
    while driver.running:
        driver.end(driver.offsets()[0], DOWN)
    driver.feed("healthy", number=1)
    assert driver.effects == [StopFetching(driver.id())]
    assert [call.deliveries[0].record.key for call in driver.running] == [b"healthy"]


def test_a_fetch_that_would_leave_a_gap_is_ignored():
    driver = EngineDriver(buffer={"records": 1})
    driver.feed("a", "b")
    driver.end(0)
    driver.feed("c")
    assert (driver.offsets(), driver.checkpoint().offset) == ([], 1)


def test_records_larger_than_a_share_are_bounded_for_the_whole_stage_and_every_partition_runs():
    driver, large = EngineDriver(buffer={"bytes": "1MB"}, concurrency=100), b"1" * 400_000
    for number in range(50):
        driver.assign(number=number)
    for number in range(50):
        driver.feed(None, number=number, value=large)
    ran = []
    while driver.running:
        assert len(driver.running) <= 2
        call = driver.running.pop(0)
        ran.append(call.deliveries[0].record.partition)
        driver.engine.called(call, None)
        for effect in driver.step().partitions:
            driver.engine.fetched(driver.logs[effect.partition].fetch(0, effect.offset, 1))
        driver.step()
    assert ran == list(range(50))


def test_a_record_larger_than_the_buffer_still_runs():
    driver = EngineDriver(buffer={"bytes": 10})
    driver.feed("a", value=b"1" * 1000)
    assert driver.offsets() == [0]


def test_a_fetch_that_overlaps_what_was_read_gives_only_its_new_records():
    driver = EngineDriver()
    driver.feed(None, None)
    log = driver.logs[driver.id()]
    log.append(None, b"{}", (), driver.now)
    driver.engine.fetched(log.fetch(0, 1, 10))
    driver.step()
    assert driver.offsets() == [0, 1, 2]


def test_a_partition_that_stops_needing_a_loan_does_not_wait_behind_one_that_does():
    driver = EngineDriver(buffer={"bytes": 300_000})
    for number in range(3):
        driver.assign(number=number)
    for number in range(2):
        driver.feed(None, number=number, value=b"1" * 400_000)
    driver.feed(None, None, number=2, value=b"1" * 60_000)
    assert driver.effects == [StopFetching(driver.id(0, 1)), StopFetching(driver.id(0, 2))]
    driver.engine.called(driver.running[1], None)
    assert driver.step().partitions == [StartFetching(driver.id(0, 2), 1)]
