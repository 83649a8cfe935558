from datetime import timedelta
from itertools import pairwise

import pytest

from redrive import BusinessError, Category, TransientError
from redrive.core.model.failure import Fault
from redrive.testing import Harness
from tests.support.engine_driver import EngineDriver
from tests.support.handlers import always


def run_failing(error, payload=b"{}", count=1, **config):
    harness = Harness(always(error), config)
    for _ in range(count):
        harness.send(payload)
    harness.drain()
    return harness


def waits(letter):
    return [(b.at - a.at).total_seconds() for a, b in pairwise(letter.message.history)]


def levels_without_jitter(*levels):
    return [{"delay": delay, "max_attempts": count, "enable_jitter": False} for delay, count in levels]


@pytest.mark.parametrize(
    ("error", "payload", "calls", "category", "reason"),
    [
        (ConnectionError(), b"{}", 11, "transient", "exhausted"),
        (AssertionError(), b"{}", 4, "poison", "exhausted"),
        (BusinessError(), b"{}", 1, "business", "not-retryable"),
        (None, b"{", 0, "deserialization", "not-retryable"),
    ],
)
def test_the_category_decides_how_far_a_message_climbs(error, payload, calls, category, reason):
    harness = run_failing(error, payload)
    assert [call.attempt for call in harness.calls] == list(range(1, calls + 1))
    assert [(letter.category, letter.reason) for letter in harness.dead_letters] == [(category, reason)]


def test_each_record_gets_its_own_random_wait_within_the_levels_jitter():
    ladder = [(1, 0.1)] * 3 + [(30, 0.2)] * 3 + [(300, 0.3)] * 2 + [(1800, 0.5)] * 2
    drawn = zip(
        *map(
            waits,
            run_failing(
                ConnectionError(), count=200, breaker={"threshold": 1000, "adaptive": False}
            ).dead_letters,
        ),
        strict=True,
    )
    for (delay, jitter), seen in zip(ladder, drawn, strict=True):
        assert delay * (1 - jitter) - 0.002 <= min(seen) < delay * (1 - jitter / 2)
        assert delay * (1 + jitter / 2) < max(seen) <= delay * (1 + jitter) + 0.002


def test_backoff_restarts_in_each_level_and_stops_at_max_delay():
    levels = levels_without_jitter(("1s", 3), ("3s", 3))
    [letter] = run_failing(
        TimeoutError(), retry_levels=levels, backoff_multiple=2, max_delay="10s"
    ).dead_letters
    assert waits(letter) == [1, 2, 4, 3, 6, 10]


@pytest.mark.parametrize(
    ("asked", "wait"), [(1, 5), (60, 60), (timedelta(minutes=2), 120), (1e9, 1800), (-1, 5)]
)
def test_retry_after_only_lengthens_a_wait_and_only_up_to_max_delay(asked, wait):
    [letter] = run_failing(
        TransientError(retry_after=asked), retry_levels=levels_without_jitter(("5s", 1))
    ).dead_letters
    assert waits(letter) == [wait]


def test_a_failure_after_the_retry_window_is_the_last():
    [letter] = run_failing(
        TimeoutError(), retry_levels=levels_without_jitter(("10s", 9)), retry_window="25s"
    ).dead_letters
    assert (letter.attempts, letter.reason) == (4, "expired")


@pytest.mark.parametrize("retries", [0, 1, 5])
def test_max_retries_cuts_the_ladder_short(retries):
    assert len(run_failing(TimeoutError(), max_retries=retries).calls) == retries + 1


def test_a_long_retry_after_stays_out_of_a_level_that_max_retries_rules_out():
    levels = [{"delay": "1s", "max_attempts": 1}, {"delay": "1m", "max_attempts": 1}]
    driver = EngineDriver(retry_levels=levels, max_retries=1)
    driver.feed("k")
    driver.end(0, Fault(Category.TRANSIENT, "TransientError", retry_after=120))
    (forward,) = driver.forwards
    assert (forward.topic, forward.envelope.due) == ("t-retry-fast", (driver.now + 120) * 1000)
