"""Tests circuit breakers on a real broker."""

import threading

from redrive import Service
from tests.support.handlers import Recorder, first_attempts_fail
from tests.support.waiting import wait_until


def test_calls_on_a_level_with_a_breaker_run_concurrently(kafka):
    barrier, passed = threading.Barrier(4), []
    handler = Recorder(
        lambda message: ConnectionError() if message.attempt == 1 else passed.append(barrier.wait(30))
    )
    kafka.create()
    kafka.send(1, 2, 3, 4)
    with Service(kafka.config(handler, retry_levels=[{"delay": "50ms", "circuit_breaker": True}])):
        wait_until(lambda: len(passed) == 4)
    assert len(handler.calls) == 8


def test_an_open_breaker_lets_one_probe_through_each_period(kafka, caplog):
    handler, breaker = first_attempts_fail(0), {"main": True, "threshold": 3, "reset_timeout": "500ms"}
    handler.error = lambda _: len(handler.calls) <= 5 and ConnectionError()
    kafka.create()
    kafka.send(*range(100))
    with Service(kafka.config(handler, concurrency=1, breaker=breaker, retry_levels=[{"delay": "10m"}])):
        kafka.wait_for_commit()
    assert (handler.values, kafka.count(kafka.fast)) == (list(range(100)), 5)
    assert sum(message.startswith("Breaker open  ") for message in caplog.messages) == 3
