"""Tests what `Harness.waiting` shows about the messages of a blocked key."""

from redrive import BusinessError
from redrive.testing import Harness


def handle(message):
    if message.value == "down":
        raise ConnectionError
    if message.value == "bad":
        raise BusinessError("bad")


def shown(harness):
    return [(each.message.value, each.stage, each.behind and each.behind.value) for each in harness.waiting]


def test_messages_behind_a_retry_are_listed_before_and_after_their_move():
    harness = Harness(handle, config={"retry_levels": [{"delay": "1m"}]})
    for value, key in [("down", "a"), ("second", "a"), ("other", "b"), ("third", "a")]:
        harness.send(value, key=key)
    retry = ("down", "retry-fast", None)
    assert shown(harness) == [retry, ("second", "main", "down"), ("third", "main", "down")]
    harness.advance("5s")
    assert shown(harness) == [retry, ("second", "retry-waiting", "down"), ("third", "retry-waiting", "down")]
    assert [(each.message.attempt, each.due) for each in harness.waiting[1:]] == [(1, None)] * 2
    harness.drain()
    assert harness.waiting == []


def test_a_message_is_listed_behind_the_dead_letter_that_holds_its_key():
    harness = Harness(handle, config={"dlq": {"hold_key": True}})
    for value in ("bad", "second", "third"):
        harness.send(value, key="a")
    harness.drain()
    assert shown(harness) == [("second", "retry-waiting", "bad"), ("third", "retry-waiting", "bad")]
