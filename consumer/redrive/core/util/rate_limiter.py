"""A rate limit."""

import math

# Unused time is credited for this long, so that a loop that wakes late still reaches the rate.
_SLACK = 0.05


class RateLimiter:
    def __init__(self, per_second: float) -> None:
        self._interval = 1 / per_second
        self.free_at = -math.inf
        self._last = -math.inf

    def allowance(self, now: float) -> int:
        if now < self._last:
            self.free_at -= self._last - now  # the clock was set back
        self._last = now
        self.free_at = max(self.free_at, now - _SLACK)
        return int((now - self.free_at) / self._interval) + 1 if now >= self.free_at else 0

    def spend(self, count: int) -> None:
        """More than the allowance is a debt, paid by waiting."""
        self.free_at += count * self._interval
