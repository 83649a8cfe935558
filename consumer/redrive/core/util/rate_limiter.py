"""Limits how many operations may start per second."""

import math

# Up to this many seconds of unused time can be spent later, so a loop that wakes late still reaches the rate.
_MAX_CREDIT_SECONDS = 0.05


class RateLimiter:
    """Spaces operations evenly at a given rate. `free_at` is the time at which the next one may start."""

    def __init__(self, per_second: float) -> None:
        self._interval = 1 / per_second
        self.free_at = -math.inf
        self._last_now = -math.inf

    @property
    def per_second(self) -> float:
        """The rate."""
        return 1 / self._interval

    def set_rate(self, per_second: float) -> None:
        """Change the rate for the operations that follow."""
        self._interval = 1 / per_second

    def delay_until(self, time: float) -> None:
        """Let no operation start before `time`."""
        self.free_at = max(self.free_at, time)

    def allowance(self, now: float) -> int:
        """Return how many operations may start at `now`."""
        if now < self._last_now:
            self.free_at -= self._last_now - now  # The clock was set back.
        self._last_now = now
        self.free_at = max(self.free_at, now - _MAX_CREDIT_SECONDS)
        return int((now - self.free_at) / self._interval) + 1 if now >= self.free_at else 0

    def spend(self, count: int) -> None:
        """Record that `count` operations started. Spending more than the allowance delays later ones."""
        self.free_at += count * self._interval
