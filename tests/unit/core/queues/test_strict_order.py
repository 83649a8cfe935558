from redrive.testing import Harness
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
