"""Today's code reads and finishes what the released code wrote. `record.py` shows each message's state."""

import json

import pytest

from tests.support.waiting import wait_until
from tests.system.compatibility import snapshot
from tests.system.compatibility.release import LATEST, RELEASES
from tests.system.compatibility.services import RecordedService, fixtures_of


@pytest.fixture(params=RELEASES, ids=lambda commit: commit[:7])
def release(request):
    return request.param


@pytest.fixture
def load(release, own_broker, redis, tmp_path):
    """A function that loads a service's fixture. The names in it are fixed, so it needs its own broker."""

    def loaded(name):
        service = RecordedService(name, own_broker.address, redis, tmp_path)
        snapshot.load(service, redis, fixtures_of(release) / f"{name}.jsonl")
        return service

    return loaded


def finish(service, replicas):
    """Runs the service until it has no lag. Returns each call's message id and attempt, in order."""
    before = len(replicas.events("call"))
    replica = replicas.start(service.settings)
    service.wait_for_commits()
    replica.stop()
    return [(call.id, call.attempt) for call in replicas.events("call")[before:]]


def dead_letters(service):
    rows = service.rows("dlq", "list", "--status", "all")
    return sorted((each["key"], each["status"], each["reason"], each["attempts"]) for each in rows)


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_retries_checkpoints_and_the_ledger_are_read_and_finished(release, load, replicas, tmp_path):
    orders = load("orders")
    released_letters = [
        ("discarded", "discarded", "not-retryable", 1),
        ("exhausted", "pending", "exhausted", 3),
        ("rejected", "pending", "not-retryable", 1),
        ("replayed", "replayed", "not-retryable", 1),
    ]
    assert dead_letters(orders) == released_letters
    assert sorted(
        (each["key"], each["stage"], each["attempts"]) for each in orders.rows("retries", "list")
    ) == [
        ("ordered-to-dlq", "retry-medium", 1),
        ("replayed", "retry-fast", 0),
        ("skipped-to-level-2", "retry-medium", 1),
        ("waits-longest", "retry-medium", 1),
        ("waits-on-level-1", "retry-fast", 1),
        ("waits-on-level-2", "retry-medium", 2),
    ]
    *stages, dlq = orders.rows("status")
    fast, medium = (each for each in stages if each["stage"] in ("retry-fast", "retry-medium"))
    assert (fast["overdue"], medium["overdue"], dlq["pending"]) == (2, 4, 2)

    # A later release may add fields to an export, but it keeps the released ones.
    orders.command("dlq", "export", tmp_path / "export.jsonl")
    exports = json_lines(fixtures_of(release) / "export.jsonl"), json_lines(tmp_path / "export.jsonl")
    assert all(old.items() <= new.items() for old, new in zip(*exports, strict=True))

    calls = finish(orders, replicas)
    assert sorted(calls) == [
        ("behind-running", 1),
        ("replayed", 1),
        ("running", 1),
        ("skipped-to-level-2", 2),
        ("unread", 1),
        ("waits-longest", 2),
        ("waits-on-level-1", 2),
        ("waits-on-level-2", 3),
    ]
    assert calls.index(("running", 1)) < calls.index(("behind-running", 1))
    assert sorted(replicas.ids("done")) == sorted(id for id, _ in calls)
    assert dead_letters(orders) == sorted([*released_letters, ("ordered-to-dlq", "pending", "operator", 1)])

    # Today's dead letter keeps the bytes and the failure that the released code put on the level.
    source = {each.key: each for each in orders.kafka.read("orders")}[b"ordered-to-dlq"]
    letter = orders.kafka.read("orders-dlq")[-1]
    assert (letter.key, letter.value, letter.own_headers) == (source.key, source.value, source.headers)
    assert (int(letter["origin-offset"]), letter["error-message"]) == (source.offset, "busy")

    # The replay takes the released `rejected` dead letter, and its copy from the released export.
    orders.command("dlq", "import", fixtures_of(release) / "export.jsonl", "--yes")
    orders.command("dlq", "replay", "--reason", "not-retryable", "--yes")
    assert finish(orders, replicas) == [("rejected", 1)] * 2
    assert sorted(each["key"] for each in orders.rows("dlq", "list")) == [
        "exhausted",
        "exhausted",
        "ordered-to-dlq",
    ]


def test_done_marks_and_strict_order_notes_are_obeyed(load, replicas):
    assert finish(load("emails"), replicas) == [("unmarked", 1)]
    assert finish(load("payments"), replicas) == [("blocked", 3), ("behind-blocked", 1)]


@pytest.mark.parametrize("release", [LATEST], ids=[LATEST[:7]])
def test_a_pause_and_a_limit_stay_in_force_and_a_deferral_has_used_no_attempt(load, replicas):
    invoices = load("invoices")
    replica = replicas.start(invoices.settings)
    wait_until(lambda: invoices.rows("status")[0]["held"] == 1)
    shown = invoices.command("status")
    assert "ERP upgrade" in shown
    assert "Limit of 50/s" in shown
    replica.stop()
    assert replicas.events("call") == []

    invoices.command("resume")
    assert sorted(finish(invoices, replicas)) == [("deferred", 1), ("held", 1)]
