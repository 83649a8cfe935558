"""Combines a handler's rate limits: the configured one, the shared one, and those that operators set."""

import math
import sys
from collections.abc import Mapping

from redrive.core.dispatch.auto_rate import AutoRate
from redrive.core.dispatch.shared_rate import SharedRate
from redrive.core.model.plan import Policy
from redrive.core.stored.control import Directive
from redrive.core.util.rate_limiter import RateLimiter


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
