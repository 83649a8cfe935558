"""Tests what the commands show about the messages of a blocked key, and how they free it."""

from tests.support.waiting import wait_until


def block_a_key(kafka, replicas, cli, first, **settings):
    """Starts a service, and waits until two messages of the key `a` are in the waiting topic."""
    kafka.create()
    replicas.start(kafka.settings(retry_levels=[{"delay": "20m"}], **settings))
    scripts = [("a", {"id": 0, **first}), ("a", {"id": 1}), ("a", {"id": 2}), ("b", {"id": 3})]
    kafka.send_all({"key": key, "value": value} for key, value in scripts)
    wait_until(lambda: cli.json("status")[2]["waiting"] == 2)


def test_status_list_and_find_name_the_retry_that_messages_wait_for(kafka, replicas, cli):
    block_a_key(kafka, replicas, cli, {"fail": 1}, redact=["value.secret"])
    retry, stage = f"{kafka.fast}:0:0", cli.json("status")[2]
    assert stage["blocked"] == {"keys": 1, "behind_retries": 2, "behind_dead_letters": 0, "most": {retry: 2}}
    assert (stage["overdue"], stage["next_due"], stage["first_dead_letter"]) == (0, None, None)
    assert f"2 behind {retry}" in cli("status").stdout

    listed = cli.json("retries", "list")
    assert [(each["value"]["id"], each["behind"]) for each in listed] == [(0, None), (1, retry), (2, retry)]
    assert (listed[1]["due"], listed[1]["error_type"], listed[1]["attempts"]) == (None, None, 0)
    assert cli("retries", "list").stdout.count(f"Waits behind the retry {retry}") == 2
    assert [each["id"] for each in cli.json("retries", "list", "--category", "transient")] == [retry]
    events = [each for each in cli.json("find", "--where", "key=a") if each["stage"] == "retry-waiting"]
    assert [(each["state"], each["behind"], each["due"]) for each in events] == [("waiting", retry, None)] * 2

    assert (
        "only in their turn" in cli("retries", "run-now", "--stage", "retry-waiting", "--yes", code=2).stderr
    )
    assert cli.json("retries", "run-now", "--where", "key=a", "--yes")[0]["done"] == 1
    replicas.wait_for(4)
    assert replicas.ids() == [3, 0, 1, 2]


def test_waiting_messages_are_dead_lettered_only_when_their_stage_is_named(kafka, replicas, cli):
    block_a_key(kafka, replicas, cli, {"fail": 9})
    done = cli("retries", "dead-letter", "--stage", "retry-waiting", "--where", "value.id=1", "--yes")
    assert "when its turn comes" in done.stderr
    assert cli.json("retries", "dead-letter", "--where", "key=a", "--yes")[0]["done"] == 1
    replicas.wait_for(2)
    assert replicas.ids() == [3, 2]
    letters = cli.json("dlq", "list")
    assert [(each["value"]["id"], each["reason"]) for each in letters] == [(0, "operator"), (1, "operator")]
    assert cli.json("dlq", "show", letters[1]["id"])[0]["waiting_behind"] == 0


def test_a_dead_letter_that_holds_its_key_shows_how_many_wait_behind_it(kafka, replicas, cli):
    block_a_key(kafka, replicas, cli, {"reject": True}, dlq={"hold_key": True})
    letter = f"{kafka.dlq}:0:0"
    assert cli.json("dlq", "show", letter)[0]["waiting_behind"] == 2
    assert "2, until it is replayed or discarded" in cli("dlq", "show", letter).stdout
    assert [each["behind"] for each in cli.json("retries", "list")] == [letter, letter]
    printed = cli("status").stdout
    assert "Waiting behind dead letters: 2 messages." in printed
    assert "The backlog is not shrinking." in printed
    cli("dlq", "discard", letter, "--yes")
    replicas.wait_for(3)
    assert cli.json("dlq", "show", letter)[0]["waiting_behind"] == 0


def test_while_the_waiting_stage_is_paused_a_message_waits_behind_the_first_of_its_key(kafka, replicas, cli):
    block_a_key(kafka, replicas, cli, {"fail": 1})
    cli("pause", "--stage", "retry-waiting")
    cli("retries", "run-now", "--yes")
    wait_until(lambda: cli.json("status")[2]["held"] == 2)
    first, second = cli.json("retries", "list")
    assert (first["behind"], second["behind"]) == (None, first["id"])
