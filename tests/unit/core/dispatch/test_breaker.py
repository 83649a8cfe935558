"""Duplicates, breakers, limits and strict order, on virtual time."""

from collections import Counter

import pytest

from benchmarks.outage import outage
from redrive import BusinessError
from redrive.testing import Harness
from tests.support.handlers import Recorder, always, first_attempts_fail

BY_ID = {"idempotency": {"key": "value.id"}}
ON_MAIN = {"breaker": {"main": True}, "concurrency": 1, "retry_levels": [{"delay": "2h"}]}


def sending(values, handler, config):
    harness = Harness(handler, config)
    for value in values:
        harness.send(value)
    return harness


class TestDuplicates:
    def test_messages_without_an_id_all_run_and_id_0_runs_once(self):
        harness = sending([{}, {"id": None}, {"id": ""}, {"id": ""}, {"id": 0}, {"id": 0}], Recorder(), BY_ID)
        assert len(harness.calls) == 5
        assert harness.calls[-1].idempotency_key == "0"

    def test_a_failure_marks_nothing_and_a_duplicates_success_ends_its_retries(self):
        harness = sending([{"id": 1, "ok": False}, {"id": 1, "ok": True}], lambda m: 1 / m.value["ok"], BY_ID)
        harness.drain()
        assert (len(harness.calls), harness.dead_letters) == (2, [])

    def test_a_mark_expires(self):
        harness = sending([{"id": 1}], Recorder(), BY_ID)
        for wait, calls in [("23h", 1), ("2h", 2)]:
            harness.advance(wait)
            harness.send({"id": 1})
            assert len(harness.calls) == calls

    def test_a_replay_is_not_taken_for_a_duplicate(self):
        handler = Recorder(lambda message: not message.replays and BusinessError())
        harness = sending([{"id": 1}], handler, BY_ID)
        assert (harness.replay(), harness.replay()) == (1, 0)
        assert [(call.attempt, call.replays) for call in harness.calls] == [(1, 0), (1, 1)]


@pytest.mark.parametrize("store", [{}, BY_ID], ids=["alone", "with a store"])
class TestBreakers:
    def test_ten_failures_open_it_and_then_one_probe_runs_each_period(self, store):
        handler = always(ConnectionError())
        harness = sending(range(110), handler, ON_MAIN | store)
        for wait, calls in [(29, 10), (1, 11), (29, 11), (1, 12)]:
            harness.advance(wait)
            assert len(harness.calls) == calls
        handler.error = lambda _: None
        harness.advance(30)
        assert [(call.value, call.attempt) for call in harness.calls] == [(n, 1) for n in range(110)]

    def test_only_transient_failures_in_a_row_count(self, store):
        handler = Recorder(lambda message: ConnectionError() if message.value % 10 else BusinessError())
        assert len(sending(range(100), handler, ON_MAIN | store).calls) == 100

    def test_a_probe_that_makes_no_call_gives_its_turn_back(self, store):
        harness = sending([*range(10), b"{oops", 10, 11], always(ConnectionError()), ON_MAIN | store)
        harness.advance(30)
        assert [call.value for call in harness.calls] == list(range(11))

    def test_a_success_on_another_stage_brings_the_probe_forward(self, store):
        handler = always(ConnectionError())
        levels = [{"enable_jitter": False, "circuit_breaker": True}]
        harness = sending(range(10), handler, {"retry_levels": levels} | store)
        harness.advance(5)
        assert len(harness.calls) == 20
        handler.error = lambda _: None
        harness.send("healthy")
        assert len(harness.calls) == 31

    def test_doomed_records_cannot_hold_a_level_for_ever(self, store):
        harness = sending(range(40), always(ConnectionError()), store)
        harness.drain()
        assert [letter.attempts for letter in harness.dead_letters] == [11] * 40


class TestLimits:
    def test_a_rate_limit_makes_first_attempts_and_retries_wait(self):
        harness = sending(range(100), first_attempts_fail(), {"rate_limit": "10/s"})
        harness.advance(5)
        assert 50 <= len(harness.calls) <= 52
        harness.drain()
        assert Counter(call.attempt for call in harness.calls) == {1: 100, 2: 100}

    def test_a_bad_deploy_stalls_at_the_dlq_rate_limit(self):
        harness = sending(range(3000), always(BusinessError()), {"dlq": {"rate_limit": "1/s"}})
        harness.advance(9.5)
        assert len(harness.dead_letters) == 10
        assert len(harness.calls) < 1100
        harness.drain()
        assert len(harness.dead_letters) == 3000


class TestStrictOrder:
    def test_a_failed_message_holds_its_key_until_it_is_dead_lettered(self):
        harness = Harness(Recorder(lambda m: m.value == "a1" and ConnectionError()), {"ordering": "strict"})
        for value in ("a1", "a2", "b1"):
            harness.send(value, key=value[0])
        harness.drain()
        assert [call.value for call in harness.calls] == ["a1", "b1", *["a1"] * 10, "a2"]
        assert harness.dead_letters[0].attempts == 11

    def test_retries_in_place_are_under_their_levels_breaker(self):
        config = {"ordering": "strict", "concurrency": 1, "retry_levels": [{"circuit_breaker": True}]}
        harness = sending(range(50), always(ConnectionError()), config)
        harness.advance(20)
        assert len(harness.calls) == 50 + 10


@pytest.mark.parametrize("config", ["vendor-events.yaml", "outage-proof.yaml"])
def test_a_two_hour_outage_ends_with_every_record_handled_or_dead_lettered(config):
    result = outage(config, per_second=1)
    assert result.handled + result.dead_letters == result.sent == 7200
