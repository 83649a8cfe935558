import random

import pytest

from redrive import BusinessError, ConfigError, DeadLetters, Service
from redrive.ops.find.search import partition_of
from tests.support.handlers import Recorder
from tests.support.letters import letter, prepare

SLOW_SECOND_LEVEL = [{"delay": "50ms", "max_attempts": 1}, {"delay": "1h"}]
ERRORS = {"waits": ConnectionError("down"), "dies": BusinessError("unknown vendor")}


def states(events):
    return [(event.stage, event.state) for event in events]


def test_a_timeline_shows_every_state_that_a_message_can_be_in(kafka):
    config = kafka.config(Recorder(lambda message: ERRORS.get(message.value)), retry_levels=SLOW_SECOND_LEVEL)
    kafka.create(partitions=3)
    kafka.send_all({"key": name, "value": name} for name in ("passes", "waits", "dies"))
    with Service(config):
        kafka.read(kafka.dlq, 1)
        kafka.read(f"{kafka.topic}-retry-medium", 1)
        kafka.wait_for_commit()
    kafka.send("late", key="late")
    letters = DeadLetters(config)

    assert states(letters.find({"key": "passes"})) == [("main", "finished")]
    assert states(letters.find({"key": "late"})) == [("main", "unread")]
    waits = list(letters.find({"key": "waits"}))
    assert states(waits) == [("main", "finished"), ("retry-fast", "finished"), ("retry-medium", "waiting")]
    assert 2800 < (waits[-1].due - waits[-1].at).total_seconds() < 4400
    assert len({event.origin for event in waits}) == 1

    letters.discard(note="asked the vendor")
    dies = list(letters.find({"key": "dies"}))
    assert states(dies) == [("main", "finished"), ("dlq", "dead"), ("dlq", "discarded")]
    assert "unknown vendor" in dies[1].detail
    assert dies[2].by
    assert "asked the vendor" in dies[2].detail


def test_the_keys_own_partition_comes_first_and_the_others_are_searched_too(kafka, letters):
    kafka.create(partitions=4)
    own = partition_of(b"order-7", 4)
    kafka.send(1, key="order-7", partition=(own + 1) % 4)
    kafka.send(2, key="order-7")
    origins = [event.origin for event in letters.find({"key": "order-7"})]
    assert origins == [f"{kafka.topic}:{own}:0", f"{kafka.topic}:{(own + 1) % 4}:0"]


def test_a_keys_partition_is_the_one_that_the_client_chooses(kafka):
    kafka.create(partitions=7)
    rng = random.Random(0)
    kafka.send_all({"key": rng.randbytes(rng.randrange(1, 24)), "value": b""} for _ in range(300))
    for record in kafka.read(kafka.topic, 300):
        assert partition_of(record.key, 7) == record.partition


def test_since_is_the_origins_timestamp(kafka, letters):
    prepare(kafka)
    kafka.send_all([letter(kafka, 0, key="k", age=7200), letter(kafka, 1, key="k")], topic=kafka.dlq)
    assert [event.origin for event in letters.find({"key": "k"}, since="1h")] == [f"{kafka.topic}:0:1"]


def test_the_command_finds_by_payload_and_says_when_nothing_matches(kafka, cli):
    kafka.create()
    kafka.send({"id": 7}, b"not json", {"id": 8})
    [event] = cli.json("find", "--where", "value.id=7")
    assert (event["origin"], event["state"]) == (f"{kafka.topic}:0:0", "unread")
    assert f"{kafka.topic}:0:2" in cli("find", "--where", "value.id=8").stdout
    assert "No record matches" in cli("find", "--where", "value.id=9").stderr


def test_a_bad_selector_is_refused(letters):
    with pytest.raises(ConfigError, match="not a selector"):
        letters.find({"id": "7"})
