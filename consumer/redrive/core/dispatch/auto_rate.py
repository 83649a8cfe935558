"""Finds the rate that a downstream system allows, from the calls that it refuses."""

from collections import deque

from redrive.core.model.work import Faults
from redrive.core.util.rate_limiter import RateLimiter

_FIRST_RATE = 50.0
_FLOOR = 1.0
# The rate changes once in this many seconds. Many systems count calls by the second, and refuse a whole run
# of them at its end. Backing off for each of those would take the rate far too low.
_WINDOW = 1.0
_TOLERATED_SHARE = 0.02
# After refusals, the rate is this part of what was accepted, and at least the second part of what it was.
_BACK_OFF, _MAX_BACK_OFF = 0.9, 0.25
# It then creeps up by a small step. If this many steps meet no refusal, the limit has probably been raised,
# and each further step is twice as large.
_STEP, _MAX_STEP, _SMALL_STEPS = 0.02, 0.5, 10
# The rate rises only while at least this part of it is used. Otherwise nothing has tested it.
_USED_SHARE = 0.7
_MAX_GAP = 0.25


class AutoRate:
    """Sets the rate of `limiter`: it backs off by a factor, and creeps up by a step."""

    def __init__(self) -> None:
        self.limiter = RateLimiter(_FIRST_RATE)
        self._step = _MAX_STEP
        self._steps = _SMALL_STEPS
        self._window_start: float | None = None
        self._recent: deque[tuple[float, int]] = deque()  # when, and how many messages were accepted
        self._rate_before_refusals = 0.0
        self._accepted = self._refused = self._refused_in_a_row = 0

    @property
    def can_slow_down(self) -> bool:
        """Whether the rate is above its floor."""
        return self.limiter.per_second > _FLOOR

    def record(self, messages: int, faults: Faults, now: float) -> None:
        """Count the result of a call with this many messages."""
        refused = sum(bool(fault and fault.is_overload) for fault in faults) if faults else 0
        self._accepted += messages - refused
        self._refused += refused
        self._refused_in_a_row = self._refused_in_a_row + 1 if refused == messages else 0
        self._recent.append((now, messages - refused))
        while not now - _WINDOW < self._recent[0][0] <= now:
            self._recent.popleft()
        if self._refused_in_a_row == 1:
            # A window's own mean is too low if it holds mostly the refused end of a second that the system
            # counts. The second before a run of refusals holds all that the system allowed.
            self._rate_before_refusals = sum(count for _, count in self._recent) / _WINDOW
        if self._refused_in_a_row:
            # Until the window ends, each further refusal doubles the gap before the next call.
            gap = 2 ** min(self._refused_in_a_row - 1, 20) / self.limiter.per_second
            self.limiter.delay_until(now + min(gap, _MAX_GAP))
        if self._window_start is None or now < self._window_start:
            self._window_start = now
        elif now - self._window_start >= _WINDOW:
            self._adjust(self._accepted / (now - self._window_start))
            self._window_start, self._accepted, self._refused = now, 0, 0

    def _adjust(self, accepted_rate: float) -> None:
        rate = self.limiter.per_second
        if self._refused > _TOLERATED_SHARE * (self._accepted + self._refused):
            allowed = max(accepted_rate, self._rate_before_refusals if self._accepted else 0)
            self.limiter.set_rate(max(_BACK_OFF * min(rate, allowed), _MAX_BACK_OFF * rate, _FLOOR))
            self._step, self._steps = _STEP, 0
        elif accepted_rate >= _USED_SHARE * rate:
            self.limiter.set_rate(rate * (1 + self._step))
            self._steps += 1
            if self._steps >= _SMALL_STEPS:
                self._step = min(2 * self._step, _MAX_STEP)
