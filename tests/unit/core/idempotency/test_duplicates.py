from redrive import BusinessError
from tests.support.handlers import Recorder, harness_after_sending

BY_ID = {"idempotency": {"key": "value.id"}}


def test_messages_without_an_id_all_run_and_id_0_runs_once():
    harness = harness_after_sending(
        [{}, {"id": None}, {"id": ""}, {"id": ""}, {"id": 0}, {"id": 0}], Recorder(), BY_ID
    )
    assert len(harness.calls) == 5
    assert harness.calls[-1].idempotency_key == "0"


def test_a_failure_sets_no_done_mark_and_a_successful_duplicate_ends_the_retries():
    harness = harness_after_sending(
        [{"id": 1, "ok": False}, {"id": 1, "ok": True}], lambda m: 1 / m.value["ok"], BY_ID
    )
    harness.drain()
    assert (len(harness.calls), harness.dead_letters) == (2, [])


def test_a_done_mark_expires():
    harness = harness_after_sending([{"id": 1}], Recorder(), BY_ID)
    for wait, calls in [("23h", 1), ("2h", 2)]:
        harness.advance(wait)
        harness.send({"id": 1})
        assert len(harness.calls) == calls


def test_a_replay_is_not_mistaken_for_a_duplicate():
    handler = Recorder(lambda message: not message.replays and BusinessError())
    harness = harness_after_sending([{"id": 1}], handler, BY_ID)
    assert (harness.replay(), harness.replay()) == (1, 0)
    assert [(call.attempt, call.replays) for call in harness.calls] == [(1, 0), (1, 1)]
