import json
import time
from collections import Counter

import pytest

from redrive import BusinessError, RedriveError, Service
from tests.support.broker import kafka_tool
from tests.support.engine_driver import retry_headers
from tests.support.handlers import Recorder, always, first_attempts_fail
from tests.support.kafka import FOUR_LEVELS
from tests.support.waiting import wait_until


def test_events_from_kafkas_console_producer_are_routed_by_error_category(kafka):
    errors = {"transient": ConnectionError("down"), "poison": KeyError("x"), "business": BusinessError("no")}
    handler = Recorder(lambda message: errors.get(message.value))
    kafka.create()
    flags = ["--bootstrap-server", kafka.address, "--topic"]
    kafka_tool(
        "ConsoleProducer", *flags, kafka.topic, stdin='"fine"\n"transient"\n"poison"\n"business"\n{oops\n'
    )
    with Service(kafka.config(handler, retry_levels=FOUR_LEVELS)):
        dead = kafka.read(kafka.dlq, 4)
    assert Counter(handler.values) == {"fine": 1, "transient": 11, "poison": 4, "business": 1}
    assert sorted((each["category"], each["reason"]) for each in dead) == [
        ("business", "not-retryable"),
        ("deserialization", "not-retryable"),
        ("poison", "exhausted"),
        ("transient", "exhausted"),
    ]
    levels = [kafka.count(f"{kafka.topic}-retry-{name}") for name in ("fast", "medium", "slow", "very-slow")]
    assert levels == [3 + 3, 3, 2, 2]
    options = ["--from-beginning", "--max-messages", 4, "--property", "print.headers=true"]
    shown = kafka_tool("consumer.ConsoleConsumer", *flags, kafka.dlq, *options)
    assert "redrive-attempts:11," in shown
    assert "redrive-error-type:ConnectionError,redrive-error-message:down," in shown


def test_jittered_retries_all_run_by_due_time_and_none_early(kafka):
    ran = []

    def handle(message):
        if message.attempt == 1:
            raise ConnectionError
        ran.append((message.value, time.time()))

    kafka.create(partitions=2)
    kafka.send(*range(2000))
    with Service(kafka.config(handle, retry_levels=[{"delay": "3s", "jitter_percent": "50%"}])):
        kafka.wait_until_finished()
    assert sorted(number for number, _ in ran) == list(range(2000))
    due = {json.loads(each.value): int(each["due"]) / 1000 for each in kafka.read(kafka.fast)}
    assert all(at >= due[number] for number, at in ran)
    assert max(due.values()) - min(due.values()) > 2.5


def test_stages_can_run_separately_each_in_its_own_group(kafka):
    handler = first_attempts_fail()
    kafka.create()
    kafka.send(1)
    with Service(kafka.config(handler), stages=["main"]):
        kafka.wait_for_commit()
        assert kafka.members(f"{kafka.group}-retry-fast") == []
    assert len(handler.calls) == 1
    with Service(kafka.config(handler), stages=["retry-fast"]):
        kafka.wait_for_commit(kafka.fast, f"{kafka.group}-retry-fast")
    assert [call.attempt for call in handler.calls] == [1, 2]


def test_records_beyond_the_buffer_are_fetched_again_in_order(kafka):
    handler = first_attempts_fail()
    kafka.create(partitions=2)
    kafka.send_all({"key": str(number % 7), "value": number} for number in range(200))
    with Service(kafka.config(handler, buffer={"records": 30})):
        wait_until(lambda: len(handler.calls) >= 400)
    assert Counter(handler.values) == dict.fromkeys(range(200), 2)
    firsts = [call.value for call in handler.calls if call.attempt == 1]
    assert sorted(firsts, key=lambda number: number % 7) == sorted(range(200), key=lambda number: number % 7)


def test_groups_that_share_topics_see_only_their_own_retries(kafka):
    failing, healthy = always(ConnectionError()), Recorder()
    kafka.create()
    kafka.send(1)
    with Service(kafka.config(failing)), Service(kafka.config(healthy, group=f"{kafka.group}b")):
        (dead,) = kafka.read(kafka.dlq, 1)
        kafka.wait_for_commit(group=f"{kafka.group}b")
        kafka.wait_for_commit(kafka.fast, f"{kafka.group}b-retry-fast")
    assert (len(failing.calls), len(healthy.calls), dead["group"]) == (11, 1, kafka.group)


def test_sources_can_share_a_ladder_and_keep_their_own_dlq(kafka):
    other = f"{kafka.topic}b"
    for topic in (kafka.topic, other):
        kafka.create(topic)
        kafka.send(1, topic=topic)
    config = kafka.config(
        always(KeyError()), topics=[kafka.topic, other], retry_topic_prefix=f"{kafka.topic}x"
    )
    with Service(config):
        origins = [kafka.read(f"{topic}-dlq", 1)[0]["origin-topic"] for topic in (kafka.topic, other)]
    assert (origins, kafka.count(f"{kafka.topic}x-retry-fast")) == ([kafka.topic, other], 6)


def test_a_service_refuses_to_drop_a_level_that_holds_its_records(kafka):
    kafka.create()
    kafka.send(1)
    levels = [{"delay": "10ms", "max_attempts": 1}, {"delay": "10m"}]
    with Service(kafka.config(always(ConnectionError()), retry_levels=levels)):
        kafka.read(f"{kafka.topic}-retry-medium", 1)
    with pytest.raises(RedriveError, match="retry-medium still holds retries"):
        Service(kafka.config(print, retry_levels=levels[:1])).run()
    with Service(kafka.config(print, retry_levels=[{"topic_suffix": "x"}, levels[1]])):
        assert f"{kafka.topic}-x" in kafka.topics()


def test_a_removed_level_whose_offsets_have_expired_does_not_block_startup(kafka):
    medium, config = f"{kafka.topic}-retry-medium", kafka.config(print, retry_levels=[{}])
    for topic in (kafka.topic, medium):
        kafka.create(topic)

    def retry(days_ago):
        headers = dict(retry_headers(time.time() - days_ago * 86_400)) | {"redrive-group": kafka.group}
        kafka.send(1, topic=medium, headers=headers)

    retry(days_ago=8)
    with Service(config):
        assert kafka.fast in kafka.topics()
    retry(days_ago=6)
    with pytest.raises(RedriveError, match="still holds retries"):
        Service(config).run()
