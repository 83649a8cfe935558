"""Combines a handler's rate limits: the configured one, the shared one, and those that operators set."""

import math
import sys
from collections.abc import Mapping

from redrive.core.dispatch.auto_rate import AutoRate
from redrive.core.model.plan import Policy
from redrive.core.model.store import Answer, Operation, Request
from redrive.core.stored.control import Directive
from redrive.core.util.rate_limiter import RateLimiter

# Calls are reserved for this many seconds at a time. A longer time needs fewer requests, and lets each
# replica start a larger burst.
_RESERVED_SECONDS = 0.05
# The limit counts as holding records until this long after it last made them wait.
_HELD_FOR = 1.0


class SharedRate:
    """One handler's part in a rate limit that replicas share. Reserved calls do not expire."""

    def __init__(self, handler: str, per_second: float) -> None:
        self._name = f"{handler}\0rate"  # The store's key is a hash of this name, so it must never change.
        self._interval = 1 / per_second
        self._at_once = max(int(per_second * _RESERVED_SECONDS), 1)
        self._reserved = 0  # It is negative after a batch that was larger than the reservation.
        self._free_at = self._waited_until = self._own_next = -math.inf
        self._is_wanted = False
        self._request: Request | None = None

    def allowance(self, now: float) -> int:
        """How many messages may start now."""
        return max(self._reserved, 0) if now >= self._free_at else 0

    def spend(self, count: int) -> None:
        """This many messages have started."""
        self._reserved -= count

    def want_more(self) -> float:
        """Reserve more calls if none is left. Returns when the reserved ones may start."""
        self._is_wanted = self._reserved <= 0
        return self._free_at

    def is_holding(self, now: float) -> bool:
        """Whether messages wait for the limit, or have just had to."""
        return now < self._waited_until + _HELD_FOR

    def take_request(self) -> Request | None:
        """The request to send to the store now, if there is one."""
        if self._request or not self._is_wanted:
            return None
        note = f"{self._at_once - self._reserved},{self._interval * 1e6:.3f}"
        self._request, self._is_wanted = Request(Operation.RESERVE, self._name, "0", note), False
        return self._request

    def answered(self, requests: list[Request], answers: list[Answer], now: float) -> None:
        """Process the store's answers, which may include the one to this limit's request."""
        if self._request is None or self._request not in requests:
            return
        delay = answers[requests.index(self._request)].delay
        # If the service goes on without the store, each process keeps to the whole limit by itself.
        start = max(self._own_next, now) if delay is None else now + delay
        self._free_at = start - self._reserved * self._interval
        self._own_next = self._free_at + self._at_once * self._interval
        self._reserved, self._request, self._is_wanted = self._at_once, None, False
        if self._free_at > now:
            self._waited_until = self._free_at


class RateLimits:
    """A message starts only when every limit that covers its level allows it."""

    def __init__(self, policy: Policy) -> None:
        self.auto = AutoRate() if policy.finds_rate_limit else None
        self.shared = SharedRate(policy.name, policy.shared_rate_limit) if policy.shared_rate_limit else None
        self._configured = [self.auto.limiter] if self.auto else []
        self._configured += [RateLimiter(policy.rate_limit)] if policy.rate_limit else []
        self._batch_size = policy.batch.size if policy.batch else 1
        self._by_directive: dict[Directive, RateLimiter] = {}
        self._by_level: dict[int, list[RateLimiter]] = {}

    @property
    def is_active(self) -> bool:
        """Whether there is any limit."""
        return bool(self._configured or self.shared or self._by_directive)

    def obey(self, directives: Mapping[int, Directive]) -> None:
        """Apply the operators' limit for each level. The levels that one directive covers share its rate."""
        self._by_directive = {
            directive: self._by_directive.get(directive) or RateLimiter(directive.rate)
            for directive in directives.values()
            if directive.rate
        }
        self._by_level = {
            level: [*self._configured, self._by_directive[directive]]
            for level, directive in directives.items()
        }

    def allowance(self, level: int, now: float) -> int:
        """How many calls may start now. The last batch may overdraw a limit, which delays the next."""
        shared = self.shared.allowance(now) if self.shared else sys.maxsize
        messages = min([shared, *(each.allowance(now) for each in self._limiters(level))])
        return -(-messages // self._batch_size)

    def spend(self, level: int, count: int) -> None:
        """This many messages have started."""
        for limiter in self._limiters(level):
            limiter.spend(count)
        if self.shared:
            self.shared.spend(count)

    def want_more(self, level: int) -> float:
        """Messages are waiting. Returns when the limits let the next one start."""
        shared = self.shared.want_more() if self.shared else -math.inf
        return max([shared, *(each.free_at for each in self._limiters(level))])

    def per_second(self, level: int) -> float:
        """The lowest limit of this process. It is infinite if there is none."""
        return min((each.per_second for each in self._limiters(level)), default=math.inf)

    def _limiters(self, level: int) -> list[RateLimiter]:
        return self._by_level.get(level, self._configured)
