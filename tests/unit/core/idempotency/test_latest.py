"""Tests `ordering: latest`."""

import pytest

from redrive import BusinessError, Config, ConfigError, Defer
from redrive.core.stored.checkpoint import Checkpoint
from redrive.testing import Harness
from tests.support.engine_driver import DOWN, EngineDriver
from tests.support.handlers import Recorder

LATEST = {"ordering": "latest", "idempotency": {}}


def older_fails_once(newer_error=None):
    return Recorder(lambda each: newer_error if each.value == "new" else each.attempt == 1 and OSError())


def test_a_retry_is_dropped_once_a_newer_message_of_its_key_has_succeeded():
    harness = Harness(handler := older_fails_once(), LATEST)
    harness.send("old", key="a")
    harness.send("other", key="b")
    harness.send("new", key="a")
    harness.drain()
    assert handler.values == ["old", "other", "new", "other"]
    assert [each.value for each in harness.superseded] == ["old"]
    assert harness.waiting == harness.dead_letters == []


@pytest.mark.parametrize("error", [BusinessError(), Defer("1h"), OSError()])
def test_only_the_handlers_own_success_supersedes(error):
    harness = Harness(config=LATEST | {"handler": {"call": older_fails_once(error), "fallback": Recorder()}})
    harness.send("old", key="a")
    harness.send("new", key="a")
    harness.drain()
    assert harness.superseded == []


@pytest.mark.parametrize(("old", "new"), [({}, {}), ({"key": "a"}, {"key": "a", "topic": "second"})])
def test_null_keys_and_other_topics_supersede_nothing(old, new):
    harness = Harness(handler := older_fails_once(), LATEST | {"topics": ["first", "second"]})
    harness.send("old", **old)
    harness.send("new", **new)
    harness.drain()
    assert handler.values == ["old", "new", "old"]


def test_a_replay_is_dropped_too_long_after_the_done_marks_have_expired():
    harness = Harness(Recorder(lambda each: each.value == "old" and BusinessError()), LATEST)
    harness.send("old", key="a")
    harness.send("new", key="a")
    harness.advance("13d")
    harness.replay()
    assert (len(harness.calls), len(harness.superseded)) == (2, 1)


def test_a_newer_message_waits_while_an_older_ones_retry_runs():
    driver = EngineDriver(**LATEST)
    driver.feed("a")
    driver.end(0, DOWN)
    headers = driver.forwards[0].headers
    driver.acknowledge()
    driver.feed("a", level=1, headers=headers)
    driver.step(2)
    driver.feed("a")
    driver.step(2)
    assert (driver.offsets(level=1), driver.offsets()) == ([0], [])
    driver.end(0, level=1)
    driver.step(2)
    assert driver.offsets() == [1]


def test_a_batch_has_one_message_of_each_key():
    batches = []
    harness = Harness(
        lambda messages: batches.append([each.value for each in messages]), LATEST | {"batch": {}}
    )
    for value, key in enumerate("aab"):
        harness.send(value, key=key)
    harness.drain()
    assert batches == [[0, 2], [1]]


@pytest.mark.parametrize(
    ("idempotency", "text"), [(None, "needs Redis"), ({"on_outage": "proceed"}, "Write wait")]
)
def test_it_is_refused_where_redis_could_be_missing(idempotency, text):
    with pytest.raises(ConfigError, match=text):
        Config(group="g", topics="t", ordering="latest", idempotency=idempotency)


def after_a_failure():
    """Return a driver whose record at offset 1 has failed, and the headers of its retry."""
    driver = EngineDriver(**LATEST)
    driver.assign(inherited=Checkpoint(0, topic_id="first"))
    driver.feed("other", "a")
    driver.end(0)
    driver.end(1, DOWN)
    headers = driver.forwards[0].headers
    driver.acknowledge()
    return driver, headers


def assert_superseded(driver, headers):
    driver.feed("a", level=1, headers=headers)
    driver.step(5)
    assert (driver.running, driver.checkpoint(level=1).offset) == ([], 1)


def test_a_higher_offset_supersedes_although_its_timestamp_is_earlier():
    driver, headers = after_a_failure()
    driver.now -= 0.1
    driver.feed("a")
    driver.end(2)
    assert_superseded(driver, headers)


@pytest.mark.parametrize("name", ["default", "renamed"])
def test_a_success_in_a_recreated_source_supersedes_the_old_ones_retry(name):
    old, headers = after_a_failure()
    new = EngineDriver(**LATEST)
    new.store, new.now = old.store, old.now + 0.5
    new.assign(inherited=Checkpoint(0, topic_id="second"))
    new.feed("a")
    new.end(0)
    aliases = [] if name == "default" else ["default"]
    restarted = EngineDriver(**LATEST, handlers={name: {"call": print, "aliases": aliases}})
    restarted.store = old.store
    assert_superseded(restarted, headers)


def test_a_success_is_not_committed_until_the_store_has_it():
    driver = EngineDriver(**LATEST)
    driver.feed("a")
    driver.engine.called(driver.running.pop(), None)
    requests = driver.engine.step().requests
    assert driver.checkpoint().offset == 0
    driver.engine.answered(requests, driver.store.serve(requests))
    assert driver.checkpoint().offset == 1


def test_a_replay_that_is_too_old_for_redis_is_held_back_if_its_key_has_gone_on():
    handler = Recorder(lambda each: each.value != "new" and not each.replays and BusinessError())
    harness = Harness(handler, LATEST)
    for value, key in [("old", "a"), ("new", "a"), ("only", "b")]:
        harness.send(value, key=key)
    harness.advance("15d")
    assert (harness.replay(), handler.values[3:]) == (1, ["only"])
    assert [each.message.value for each in harness.dead_letters] == ["old"]


def test_a_call_that_outlasts_a_stop_keeps_its_key_until_the_lease_expires():
    stopped, next_owner = EngineDriver(**LATEST), EngineDriver(**LATEST)
    stopped.feed("other", "a")
    stopped.store.serve(stopped.engine.close())
    next_owner.store = stopped.store
    next_owner.feed("a")
    assert next_owner.running == []
    stopped.now += 31
    next_owner.step(31)
    assert next_owner.offsets() == [0]
