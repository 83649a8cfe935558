import pytest

from redrive.core.stored.ledger import Action, Entry
from redrive.core.stored.partition_status import decode_status, encode_metadata
from redrive.testing import Harness
from tests.support.engine_driver import DOWN, EngineDriver
from tests.support.handlers import Recorder, always, harness_after_sending


def test_a_failed_message_blocks_its_key_until_it_is_dead_lettered():
    harness = Harness(Recorder(lambda m: m.value == "a1" and ConnectionError()), {"ordering": "strict"})
    for value in ("a1", "a2", "b1"):
        harness.send(value, key=value[0])
    harness.drain()
    assert [call.value for call in harness.calls] == ["a1", "b1", *["a1"] * 10, "a2"]
    assert harness.dead_letters[0].attempts == 11


def test_retries_in_place_obey_their_levels_breaker():
    config = {"ordering": "strict", "concurrency": 1, "retry_levels": [{"circuit_breaker": True}]}
    harness = harness_after_sending(range(50), always(ConnectionError()), config)
    harness.advance(20)
    assert len(harness.calls) == 50 + 10


def command(driver, action, handler="default"):
    place = {"topic": "t", "topic_id": "", "partition": 0, "offsets": [(0, 1)], "handler": handler}
    driver.engine.commanded(Entry(action=action, group="g", by="", at=0, **place))
    driver.step()


def stuck_key():
    driver = EngineDriver(ordering="strict", retry_levels=[{"delay": "20m"}])
    driver.feed("a", "a")
    driver.end(0, DOWN)
    return driver


def test_a_command_to_run_now_ends_only_the_present_wait():
    driver = stuck_key()
    command(driver, Action.RUN_NOW, handler="another")
    assert driver.offsets() == []
    command(driver, Action.RUN_NOW)
    driver.end(0, DOWN)
    driver.step(60)
    assert driver.offsets() == []


@pytest.mark.parametrize("is_running", [False, True])
def test_a_command_to_dead_letter_frees_the_key_once_the_letter_is_stored(is_running):
    driver = stuck_key()
    driver.step(2000 * is_running)
    command(driver, Action.DEAD_LETTER)
    if is_running:
        driver.end(0, DOWN)
    assert (driver.forwards[0].envelope.reason, driver.offsets()) == ("operator", [])
    driver.acknowledge()
    assert (driver.offsets(), driver.partition().retries_in_place) == ([1], 0)


def test_a_commit_lists_the_retries_in_place():
    driver = stuck_key()
    driver.engine.commit()
    [commit] = driver.step().partitions
    report, [retry] = decode_status(encode_metadata(commit.checkpoint, commit.report, commit.retries))
    assert (report.in_place, retry.offset, retry.attempts, retry.error_type) == (1, 0, 1, "ConnectionError")
