"""Decides which of one handler's calls start, by its concurrency, its rate limit and its breakers."""

import math
import sys
from collections import deque

from redrive.core.dispatch.breaker import Breaker
from redrive.core.idempotency.claims import Claims
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Policy
from redrive.core.model.snapshot import BreakerSnapshot
from redrive.core.model.work import Faults
from redrive.core.queues.ready_queue import PendingCall, ReadyQueue
from redrive.core.util.rate_limiter import RateLimiter


class Admission:
    """Shares one handler's capacity among its stages. `queues` has a ready queue for each level."""

    def __init__(
        self, policy: Policy, queues: list[ReadyQueue], claims: Claims | None, observer: Observer
    ) -> None:
        self.policy = policy
        self._main = queues[MAIN]
        self._levels = deque(queues[1:])
        self._claims = claims
        self._observer = observer
        self._breakers = {level: Breaker(plan) for level, plan in policy.breakers.items()}
        self._open_breakers: set[Breaker] = set()
        self._limiter = RateLimiter(policy.rate_limit) if policy.rate_limit else None
        self._running = 0
        self._running_retries = 0
        self._is_mains_turn = False
        self._next_step = math.inf

    @property
    def running(self) -> int:
        """How many calls have been admitted and have not ended."""
        return self._running

    @property
    def next_step(self) -> float:
        """When a breaker, the rate limit or a batch's wait may let a queued job start."""
        return self._next_step

    def admit(self, now: float) -> list[PendingCall]:
        """Choose the calls that start now.

        Retries go first, so that they are on time. They take more than half of the concurrency only if
        `main` leaves it unused. When capacity comes one call at a time, as under a rate limit, retries and
        `main` take turns.
        """
        self._next_step = math.inf
        half = max(1, self.policy.concurrency // 2)
        levels = list(filter(self._has_work, self._levels))
        calls: list[PendingCall] = []
        main_running = self._running - self._running_retries
        if levels and self._is_mains_turn and main_running < half:
            calls += self._take(self._main, 1, now)
        for queue in levels:
            calls += self._take(queue, half - self._running_retries, now)
        for queue in (self._main, *levels):
            calls += self._take(queue, self.policy.concurrency, now)
        return calls

    def ended(self, call: PendingCall, faults: Faults, now: float) -> None:
        """Free the call's capacity, and give its result to the breakers."""
        level = call.queue.level
        self._running -= 1
        if level != MAIN:
            self._running_retries -= 1
        if breaker := self._breakers.get(level):
            before = breaker.state
            breaker.record(call.breaker_epoch, faults, now)
            if breaker.state != before:
                (self._open_breakers.discard if breaker.state == "closed" else self._open_breakers.add)(
                    breaker
                )
                self._observer.breaker_changed(self.policy.name, level, breaker.state)
        if self._open_breakers and not (faults and all(faults)):
            for other in self._open_breakers - {breaker}:
                other.probe_now()

    def cancel(self, call: PendingCall, now: float) -> None:
        """Free the capacity of a call that was admitted, and whose result must not count."""
        self._running -= 1
        if call.queue.level != MAIN:
            self._running_retries -= 1
        if breaker := self._breakers.get(call.queue.level):
            breaker.cancel(call.breaker_epoch, now)

    def probe_now(self, level: int) -> None:
        """Let a level's breaker probe at once, if it is open."""
        if breaker := self._breakers.get(level):
            breaker.probe_now()

    def forget_revoked(self) -> None:
        """Drop the queued jobs of revoked partitions."""
        for queue in (self._main, *self._levels):
            queue.forget_revoked()
            if self._claims:
                self._claims.forget_revoked(queue)

    def snapshot(self) -> list[BreakerSnapshot]:
        """The state of each breaker."""
        return [
            BreakerSnapshot(self.policy.name, level, each.state) for level, each in self._breakers.items()
        ]

    def _has_work(self, queue: ReadyQueue) -> bool:
        return queue.has_jobs or (self._claims is not None and self._claims.has_granted(queue))

    def _take(self, queue: ReadyQueue, limit: int, now: float) -> list[PendingCall]:
        breaker, limiter = self._breakers.get(queue.level), self._limiter
        breaker_limit = breaker.limit(now) if breaker else sys.maxsize
        limit = min(limit, breaker_limit, self.policy.concurrency - self._running)
        if limiter:
            limit = min(limit, limiter.allowance(now))
        if self._claims:
            calls = self._claims.take(queue, limit, breaker_limit, now)
        else:
            calls = queue.take(limit, now) if limit > 0 else []
        if calls:
            self._started(queue, calls, breaker)
        if self._has_work(queue):
            for time in (breaker and breaker.probe_at, limiter and limiter.free_at, queue.batch_due):
                if time and time > now:
                    self._next_step = min(self._next_step, time)
        return calls

    def _started(self, queue: ReadyQueue, calls: list[PendingCall], breaker: Breaker | None) -> None:
        self._running += len(calls)
        if self._limiter:
            self._limiter.spend(sum(len(call.jobs) for call in calls))
        if breaker:
            for call in calls:
                call.breaker_epoch = breaker.admit()
        self._is_mains_turn = queue.level != MAIN
        if queue.level != MAIN:
            self._running_retries += len(calls)
            # The level moves to the back, so that no level can starve another.
            self._levels.remove(queue)
            self._levels.append(queue)
