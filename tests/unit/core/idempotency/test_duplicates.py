import pytest

from redrive import BusinessError
from redrive.testing import Harness
from tests.support.engine_driver import EngineDriver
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


@pytest.mark.parametrize("batch", [None, {"size": 3}])
@pytest.mark.parametrize(
    ("idempotency", "second"),
    [({}, ("credit", "a")), ({}, ("debit", "b")), ({"key": "key"}, ("credit", "a"))],
)
def test_the_same_id_with_other_content_is_a_conflict_that_a_replay_runs(idempotency, second, batch):
    harness = Harness(lambda _: None, {"idempotency": idempotency, "batch": batch})
    for number, (value, key) in enumerate([("debit", "a"), ("debit", "a"), second]):
        harness.send(value, key=key, headers={"idempotency-key": "request-1", "try": str(number)})
    harness.drain()
    assert [(each.message.offset, each.reason) for each in harness.dead_letters] == [(2, "conflict")]
    harness.replay()
    harness.drain()
    assert ([each.offset for each in harness.calls], harness.dead_letters) == ([0, 2], [])


def test_an_id_in_a_chosen_field_is_trusted_whatever_the_content():
    harness = harness_after_sending([{"id": 1, "sent": 1}, {"id": 1, "sent": 2}], Recorder(), BY_ID)
    assert (len(harness.calls), harness.dead_letters) == (1, [])


def test_a_renamed_handler_knows_what_it_did_under_its_alias():
    before, header = EngineDriver(idempotency={}), [("idempotency-key", b"1")]
    before.feed(None, headers=header)
    before.end(0)
    after = EngineDriver(idempotency={}, handlers={"billing": {"call": print, "aliases": ["default"]}})
    after.store = before.store
    after.feed(None, headers=header)
    after.feed(None, headers=header, value=b"[]")
    after.feed(None, headers=[("idempotency-key", b"2")])
    assert (after.offsets(), [each.envelope.reason for each in after.forwards]) == ([2], ["conflict"])
