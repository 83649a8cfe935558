"""The Kafka client reads at most 100,000 headers of a record, and the header block adds to the producer's."""

import pytest

from redrive import BusinessError, DeadLetters, Service
from redrive.core.model.dead_letter import unwrap
from tests.support.handlers import Recorder, always
from tests.support.waiting import wait_until


def numbered_headers(count):
    return [("h", str(number % 10).encode() if number % 7 else None) for number in range(count)]


@pytest.mark.parametrize("count", [99_984, 100_000])
def test_headers_at_the_clients_limit_survive_a_retry_the_dlq_and_a_replay(kafka, count):
    headers = numbered_headers(count)
    handler = Recorder(lambda message: not message.replays and ConnectionError("down"))
    config = kafka.config(handler, retry_levels=[{"delay": "50ms", "max_attempts": 1}])
    kafka.create()
    kafka.send(1, headers=headers)
    with Service(config), DeadLetters(config) as letters:
        wait_until(lambda: kafka.count(kafka.dlq))
        (letter,) = letters.list()
        assert (letter.error_type, str(unwrap(letter).envelope.origin)) == (
            "ConnectionError",
            f"{kafka.topic}:0:0",
        )
        letters.replay(wait=True)
        kafka.wait_until_finished()
    assert [list(call._record.headers) == headers for call in handler.calls] == [True] * 3


def test_a_record_beyond_the_clients_limit_has_a_dead_letter_that_names_its_origin(kafka):
    config = kafka.config(always(BusinessError("no")))
    kafka.create()
    kafka.send(1, headers=numbered_headers(100_001))
    with Service(config), DeadLetters(config) as letters:
        wait_until(lambda: kafka.count(kafka.dlq))
        assert [str(unwrap(letter).envelope.origin) for letter in letters.list()] == [f"{kafka.topic}:0:0"]
