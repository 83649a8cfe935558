import pytest

from redrive import BusinessError
from tests.support.handlers import Recorder, always, harness_after_sending

BY_ID = {"idempotency": {"key": "value.id"}}
ON_MAIN = {"breaker": {"main": True, "adaptive": False}, "concurrency": 1, "retry_levels": [{"delay": "2h"}]}

# Every test runs without and with an idempotency store, because claims change when a call may start.
pytestmark = pytest.mark.parametrize("store", [{}, BY_ID], ids=["alone", "with a store"])


def test_ten_failures_open_the_breaker_and_then_one_probe_runs_each_period(store):
    handler = always(ConnectionError())
    harness = harness_after_sending(range(110), handler, ON_MAIN | store)
    for wait, calls in [(29, 10), (1, 11), (29, 11), (1, 12)]:
        harness.advance(wait)
        assert len(harness.calls) == calls
    handler.error = lambda _: None
    harness.advance(30)
    assert [(call.value, call.attempt) for call in harness.calls] == [(n, 1) for n in range(110)]


def test_only_transient_failures_in_a_row_count(store):
    handler = Recorder(lambda message: ConnectionError() if message.value % 10 else BusinessError())
    assert len(harness_after_sending(range(100), handler, ON_MAIN | store).calls) == 100


def test_a_probe_that_never_reaches_the_handler_lets_the_next_message_probe(store):
    harness = harness_after_sending(
        [*range(10), b"{oops", 10, 11], always(ConnectionError()), ON_MAIN | store
    )
    harness.advance(30)
    assert [call.value for call in harness.calls] == list(range(11))


def test_a_success_on_another_stage_allows_a_probe_at_once(store):
    handler = always(ConnectionError())
    levels = [{"enable_jitter": False, "circuit_breaker": True}]
    harness = harness_after_sending(
        range(10), handler, {"retry_levels": levels, "breaker": {"adaptive": False}} | store
    )
    harness.advance(5)
    assert len(harness.calls) == 20
    handler.error = lambda _: None
    harness.send("healthy")
    assert len(harness.calls) == 31


def test_records_that_always_fail_cannot_block_a_level_for_ever(store):
    harness = harness_after_sending(range(40), always(ConnectionError()), store)
    harness.drain()
    assert [letter.attempts for letter in harness.dead_letters] == [11] * 40
