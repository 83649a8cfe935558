"""Tests the adaptive breaker. The incidents are those of `benchmarks.outage`, some of them smaller."""

import sys
from itertools import pairwise

import pytest

from benchmarks import outage as incidents
from benchmarks.outage import BUG, DOWN
from benchmarks.virtual_service import VirtualService
from redrive import BusinessError, Defer, DeserializationError
from redrive.core.model.record import PartitionId
from redrive.core.stored.checkpoint import METADATA_LIMIT
from redrive.testing import Harness
from tests.support.engine_driver import START, EngineDriver, retry_headers
from tests.support.handlers import Recorder, always

WITH_STORE = {"idempotency": {}}


@pytest.mark.parametrize("settings", [{}, WITH_STORE, {"batch": {"size": 3}}])
@pytest.mark.parametrize("fault", [DOWN, BUG])
def test_an_outage_costs_a_call_every_two_seconds_and_no_dead_letter(fault, settings):
    result = incidents.outage(fault, seconds=300, per_second=5, settings=settings)
    assert result["dead letters"] == 0
    assert 150 <= result["failed calls"] <= 220
    assert result["seconds to recover"] <= 5


@pytest.mark.parametrize("settings", [{}, WITH_STORE])
@pytest.mark.parametrize("fault", [DOWN, BUG])
def test_bad_records_do_not_hold_healthy_ones_and_still_end_in_the_dlq(fault, settings):
    result = incidents.bad_then_healthy(fault, settings=settings)
    assert result["longest wait"] < 5
    assert result["dead letters"] == 200


def test_a_long_bad_run_delays_a_stream_of_healthy_records_only_briefly():
    assert incidents.bad_then_steady(BUG, bad=2000, seconds=15)["longest wait"] < 15


@pytest.mark.parametrize("fails", [incidents.at_random, incidents.one_tenant])
def test_partial_failure_does_not_slow_the_healthy_records(fails):
    assert incidents.partial_failure(fails, seconds=3)["percent of the throughput"] >= 95


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("records", [3, 25])
def test_without_fresh_records_no_more_are_dead_lettered_than_on_the_plain_ladder(records, apart):
    result = incidents.beside_the_plain_ladder(seconds=6000, per_second=records / 6000, apart=apart)
    assert result["dead letters"] <= result["on the plain ladder"]


def test_stages_that_run_apart_hold_while_main_probes():
    settings = {"retry_levels": [{}, {"delay": "20s"}]}
    result = incidents.outage(seconds=300, per_second=1, settings=settings, apart=True)
    assert result["dead letters"] == 0
    assert result["seconds to recover"] < 10


def test_an_operator_lets_a_bad_run_through_that_is_longer_than_the_buffer():
    result = incidents.longer_than_the_buffer(buffer=200)
    assert (result["held with a full buffer"], result["healthy handled before"]) == (True, 0)
    assert result["seconds after the directive"] < 5
    assert result["dead letters"] == 600


@pytest.mark.parametrize("error", [BusinessError(), DeserializationError(), Defer("1h")])
def test_other_outcomes_neither_spend_nor_refill_the_budget(error):
    harness = Harness(Recorder(lambda message: error if message.value else ConnectionError()))
    for value in [0] * 19 + [1] * 50 + [0] * 5:
        harness.send(value)
    assert len(harness.calls) == 19 + 50 + 1


def test_probes_come_at_an_interval_that_doubles_up_to_two_seconds():
    times = []
    harness = Harness(Recorder(lambda _: times.append(harness.now) or KeyError()))
    for value in range(40):
        harness.send(value)
    harness.advance(8)
    gaps = [(after - before).total_seconds() for before, after in pairwise(times[19:])]
    assert gaps == pytest.approx([0.1, 0.2, 0.4, 0.8, 1.6, 2, 2], abs=0.002)
    assert {message.attempt for message in harness.calls} == {1}


def test_a_probe_is_the_newest_record_that_is_the_first_of_its_key():
    harness = Harness(handler := always(KeyError()), {"ordering": "key"})
    for value, key in enumerate([*"x" * 20, *"abcabab"]):
        harness.send(value, key=key)
    harness.advance(0.15)
    assert handler.values[20:] == [22]


def test_probes_never_make_a_checkpoint_that_must_be_cut(monkeypatch):
    monkeypatch.setattr("redrive.core.dispatch.probes._SKIPS_PER_SLOWDOWN", sys.maxsize)
    monkeypatch.setattr("redrive.core.buffer.offset_tracker._ROOMY_LENGTH", 250)
    service = VirtualService(lambda _: DOWN, {})
    service.send(4000)
    service.run(400)
    checkpoint = service.engines[0]._stages[0].get(PartitionId(0, "t", 0)).tracker.checkpoint()
    assert len(checkpoint.encode(sys.maxsize)) <= 260 < METADATA_LIMIT
    finished = set(range(checkpoint.end)) - set(checkpoint.open)
    assert finished == set(service.failed_calls)


def test_held_records_are_reported_and_hold_no_claims():
    driver = EngineDriver(concurrency=1, **WITH_STORE)
    driver.feed(*map(str, range(30)))
    for offset in range(20):
        driver.end(offset, DOWN)
    snapshot = driver.engine.snapshot()
    assert [(each.level, each.state) for each in snapshot.breakers] == [
        (None, "open"),
        (3, "closed"),
        (4, "closed"),
    ]
    assert snapshot.partitions[0].is_held
    assert not any(entry.owner for entry in driver.store._entries.values())


@pytest.mark.parametrize("keeps_coming", [False, True])
def test_messages_that_only_defer_do_not_take_every_probe(keeps_coming):
    harness = Harness(Recorder(lambda each: Defer("10s") if each.value < 0 else is_down and OSError()))
    is_down = True
    for value in range(-1, 30):
        harness.send(value)
    harness.advance(60)
    is_down = False
    for _ in range(90):
        if keeps_coming:
            harness.send(-1)
        harness.advance(1)
    assert {each.message.value for each in harness.waiting} == {-1}


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("keys", [None, 10])
def test_a_two_hour_outage_on_a_quiet_topic_costs_no_dead_letter_and_no_order(keys, apart):
    result = incidents.outage(per_second=1 / 60, keys=keys, apart=apart)
    # A level in a process of its own needs a few failures of its own to see the outage.
    assert (result["dead letters"], result["out of order"]) == (int(apart and keys == 10), 0)


def test_bad_records_reach_the_dlq_from_a_process_that_sees_no_success_of_its_own():
    service = VirtualService(lambda number: BUG if number % 4 == 0 else None, {}, apart=True)
    service.send_steadily(1, 100)
    assert service.dead_letters >= 20
    service.run(150)
    assert service.dead_letters == 25


def test_a_bad_deploy_on_a_quiet_topic_dead_letters_only_the_records_that_spend_the_budget():
    assert incidents.outage(BUG, seconds=1800, per_second=1 / 60)["dead letters"] == 5


def test_the_levels_breakers_catch_an_outage_in_which_some_events_succeed():
    result = incidents.beside_the_plain_ladder(per_second=0.1, ignored=50)
    assert result["dead letters"] <= min(result["on the plain ladder"], 26)


@pytest.mark.parametrize("keys", [1, 5, 10])
def test_ten_bad_records_on_an_idle_service_are_dead_letters_within_three_minutes(keys):
    harness = Harness(always(KeyError()))
    for value in range(10):
        harness.send(value, key=str(value % keys))
    harness.advance(170)
    assert [letter.attempts for letter in harness.dead_letters] == [4] * 10
    assert {each.state for each in harness._driver._engine.snapshot().breakers} == {"closed"}


def test_a_bad_record_does_not_take_every_probe_once_an_outage_is_over():
    harness = Harness(Recorder(lambda message: (is_down or message.value == 9) and ConnectionError()))
    is_down = True
    for value in range(40):
        harness.send(value, key=str(value % 10))
        harness.advance(0.5 if value < 9 else 0)
    harness.advance(600)
    is_down = False
    harness.advance(2400)
    assert {each.message.value for each in harness.waiting} <= {9, 19, 29, 39}


def test_probes_spend_attempts_again_after_max_deferral():
    harness = Harness(always(KeyError()), {"max_deferral": "1h"})
    for value in range(40):
        harness.send(value, key=str(value % 10))
    harness.advance(3500)
    assert harness.dead_letters == []
    harness.drain()
    assert len(harness.dead_letters) == 40


def test_a_replica_that_owns_only_a_level_holds_for_messages_that_have_just_arrived():
    driver, now = EngineDriver(concurrency=1), b"%d" % (START * 1000)
    headers = retry_headers(START, **{"origin-timestamp": now, "first-failed": now})
    driver.feed(*map(str, range(30)), level=1, headers=headers)
    for offset in range(20):
        driver.end(offset, DOWN, level=1)
    assert driver.running == []
