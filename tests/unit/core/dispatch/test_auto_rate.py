"""Tests `rate_limit: auto` against models of the usual kinds of rate limiter."""

from collections import Counter

import pytest

from benchmarks.virtual_service import VirtualService
from redrive import Category, TransientError
from redrive.core.model.failure import Fault
from redrive.testing import Harness
from tests.support.handlers import always

REFUSED = Fault(Category.TRANSIENT, "TransientError", is_overload=True)
SETTINGS = {"rate_limit": "auto", "breaker": {"adaptive": True}}


class Downstream:
    """Counts what it accepts and refuses in each second."""

    def __init__(self, limit, burst_seconds):
        self.limit, self._burst_seconds, self._tokens, self._at = limit, burst_seconds, limit, 0
        self.accepted, self.refused = Counter(), Counter()
        self.service = VirtualService(self._answer, SETTINGS)

    def _answer(self, _number):
        now = self.service.now
        if self._burst_seconds is None:  # It counts calls by the second of the clock.
            allowed = self.accepted[int(now)] < self.limit
        else:
            capacity = max(self.limit * self._burst_seconds, 1)
            self._tokens, self._at = min(self._tokens + (now - self._at) * self.limit, capacity), now
            self._tokens -= (allowed := self._tokens >= 1)
        (self.accepted if allowed else self.refused)[int(now)] += 1
        return None if allowed else REFUSED

    def measure(self, limit, settle, seconds):
        """Returns the share of the limit that is used, and the share of calls that is refused."""
        self.limit, start = limit, int(self.service.now) + settle
        self.service.run(settle + seconds)
        accepted, refused = (
            sum(each[start + n] for n in range(seconds)) for each in (self.accepted, self.refused)
        )
        return accepted / seconds / limit, refused / (accepted + refused)


@pytest.mark.parametrize(("burst_seconds", "start"), [(None, 0), (None, 0.3), (None, 0.7), (0.1, 0), (1, 0)])
def test_the_rate_follows_a_limit_that_falls_and_rises(burst_seconds, start):
    downstream = Downstream(200, burst_seconds)
    downstream.service.run(start)
    downstream.service.send(20_000)
    for limit, settle in [(200, 6), (50, 4), (200, 25)]:
        used, refused = downstream.measure(limit, settle, seconds=20)
        assert used >= 0.8
        assert refused < 0.05
    assert downstream.service.dead_letters == 0


def test_refusals_spend_the_breakers_budget_only_once_the_rate_is_at_its_floor():
    harness = Harness(always(TransientError(retry_after=600)), SETTINGS)
    for value in range(200):
        harness.send(value)
    engine, calls_at_floor = harness._driver._engine, None
    while not engine.snapshot().holds:
        harness.advance(0.1)
        if calls_at_floor is None and engine.snapshot().rate_limits["default", 0] == 1:
            calls_at_floor = len(harness.calls)
    assert calls_at_floor > 10
    assert len(harness.calls) == calls_at_floor + 20


class StatusError(Exception):
    def __init__(self, status):
        self.status_code = status


@pytest.mark.parametrize(
    ("error", "slows_down"),
    [(StatusError(429), True), (StatusError(503), True), (StatusError(500), False), (OSError(), False)],
)
def test_only_a_request_for_fewer_calls_lowers_the_rate(error, slows_down):
    harness = Harness(always(error), {"rate_limit": "auto"})
    for value in range(200):
        harness.send(value)
    harness.advance(3)
    assert (harness._driver._engine.snapshot().rate_limits["default", 0] < 50) == slows_down
