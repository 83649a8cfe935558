"""Decides which of one handler's calls start, by its concurrency, limits, breakers and pauses."""

import math
from collections import deque
from collections.abc import Mapping
from functools import partial
from random import Random

from redrive.core.dispatch.adaptive_breaker import AdaptiveBreaker
from redrive.core.dispatch.breaker import BothBreakers, Breaker
from redrive.core.dispatch.fair_queue import FairQueue
from redrive.core.dispatch.level_breakers import LevelBreakers
from redrive.core.dispatch.overload import RetryOverload
from redrive.core.dispatch.rate_limits import RateLimits
from redrive.core.dispatch.tenants import Directed
from redrive.core.dispatch.traffic import Traffic
from redrive.core.idempotency.claims import Claims
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Policy
from redrive.core.model.snapshot import Hold, HoldCause
from redrive.core.model.work import Faults
from redrive.core.queues.ready_queue import CallState, ReadyQueue
from redrive.core.stored.partition_status import Outage
from redrive.core.util.text import clipped

_ERROR_LENGTH = 120


class Admission:
    """Shares one handler's capacity among its stages. `queues` has a ready queue for each level."""

    def __init__(
        self,
        policy: Policy,
        queues: list[ReadyQueue],
        claims: Claims | None,
        traffic: Traffic,
        observer: Observer,
        rng: Random,
    ) -> None:
        self.policy = policy
        self.limits = RateLimits(policy)
        self._queues = queues
        self._main = queues[MAIN]
        self._levels = deque(queues[1:])
        self._claims = claims
        self.breaker = _breaker_of(policy, self.limits, traffic, observer, rng)
        self._traffic = traffic
        self.tenants = self._main.tenants if isinstance(self._main, FairQueue) else None
        if self.tenants:
            self.tenants.on_hold = self.breaker.reset  # The failures so far were one tenant's.
        self.untried_at = -math.inf
        """When the handler last had a message that had had no call."""
        self._claiming_probe: CallState | None = None
        self._paused: set[int] = set()
        self._bypassed: set[int] = set()
        self.running = 0
        """How many calls have been admitted and have not ended."""
        self._running_retries = 0
        self._is_mains_turn = False
        self._overload = RetryOverload(policy.concurrency)
        self.next_step = math.inf
        """When a breaker, a rate limit or a batch's wait may let a queued job start."""
        self._last_error = "", ""
        self._outage_since = 0

    def admit(self, now: float) -> list[CallState]:
        """Choose the calls that start now.

        Retries go first, so that they are on time. They take more than half of the concurrency only if
        `main` leaves it unused, or if it adds retries faster than they can run. When capacity comes one call
        at a time, as under a rate limit, retries and `main` take turns.
        """
        self.next_step = math.inf
        if self._main.has_jobs or self._traffic.has_backlog:
            self.untried_at = now
        if not (chooses_probes := self.breaker.update(self.untried_at, now)):
            self._claiming_probe = None
        if self._claims:
            levels = list(filter(self._has_work, self._levels))
        else:
            levels = [queue for queue in self._levels if queue.has_jobs]
        calls: list[CallState] = []
        if levels:
            half = for_retries = max(1, self.policy.concurrency // 2)
            if self._overload.holds_main_back:
                for_retries = max(self.policy.concurrency - 1, 1)
            elif self._is_mains_turn and self.running - self._running_retries < half:
                calls += self._take(self._main, 1, now)
            for queue in levels:
                calls += self._take(queue, for_retries - self._running_retries, now)
        for queue in (self._main, *levels):
            calls += self._take(queue, self.policy.concurrency, now)
        return calls + self._probe(now) if chooses_probes else calls

    def free_worker(self, call: CallState) -> None:
        """A call has returned. Its result is known only once Kafka has answered for what it published."""
        self.running -= 1
        if call.queue.level != MAIN:
            self._running_retries -= 1
        if self.tenants:
            self.tenants.free_worker(call)

    def all_succeeded(self, calls: list[CallState], now: float) -> None:
        """The same as `free_worker` and `count_result` for each of these successes on `main`, and quicker."""
        self.running -= len(calls)
        for call in calls:
            if self.tenants:
                self.tenants.free_worker(call)
            self.count_result(call, None, now)
            if not (self.tenants or self.limits.auto) and self.breaker.is_as_new:
                return  # More successes would change nothing.

    def count_result(self, call: CallState, faults: Faults, now: float) -> None:
        """Give a call's result to the breakers and the automatic rate limit."""
        if faults and call.queue.level == MAIN:
            self._overload.main_called(faults, now)
        elif faults and call.jobs[0].envelope:
            # Its arrival counts as traffic, also if another replica owns its source partition.
            self.untried_at = max(self.untried_at, call.jobs[0].arrived_at(now))
        if self.tenants and not self.tenants.ended(
            call, faults, now, bool(faults) and self.breaker.is_holding(MAIN)
        ):
            self.breaker.cancel(call, now)
            return
        if faults and (fault := faults[0]) and fault.category.retryable and fault.deferral is None:
            self._last_error = fault.error_type, fault.message
        opened_at = self.breaker.ended(call, faults, now)
        if opened_at is not None and call.queue.level != MAIN:
            call.spends_attempt = now >= opened_at + self.policy.ladder.max_deferral
        if auto := self.limits.auto:
            auto.record(len(call.jobs), faults, now)

    def ignore_result(self, call: CallState, now: float) -> None:
        """A call's result must not count. If it was a probe, another may start."""
        self.breaker.cancel(call, now)
        if self.tenants:
            self.tenants.cancel(call, now)

    def obey(self, directed: Directed, by_tenant: Mapping[str, Directed]) -> None:
        """Apply the handler's directives, and those of single tenants."""
        self._paused, self._bypassed = set(directed.pauses), set(directed.bypasses)
        self.breaker.bypass(self._bypassed)
        self.limits.obey(directed.limits)
        if self.tenants:
            self.tenants.obey(by_tenant, self._bypassed)

    def probe_now(self, level: int) -> None:
        """Let every open breaker of a level probe at once."""
        self.breaker.probe_now(level)
        if self.tenants:
            self.tenants.probe_now(level)

    def forget_revoked(self) -> None:
        """Drop the queued jobs of revoked partitions."""
        for queue in self._queues:
            queue.forget_revoked()
            if self._claims:
                self._claims.forget_revoked(queue)

    def holds(self, now: float) -> list[Hold]:
        """Each level on which the handler's records are held, with the cause."""
        causes = {queue.level: self._hold_cause(queue.level, now) for queue in self._queues}
        return [Hold(self.policy.name, level, cause) for level, cause in causes.items() if cause]

    def outage(self, now: float) -> Outage | None:
        """The handler's outage, if a breaker is open. It dates from the first call that found it."""
        if not any(self.breaker.is_holding(queue.level) for queue in self._queues):
            self._outage_since = 0
            return None
        self._outage_since = self._outage_since or int(now)
        error = clipped(": ".join(filter(None, self._last_error)), _ERROR_LENGTH)
        return Outage(self.policy.name, self._outage_since, error)

    def _hold_cause(self, level: int, now: float) -> HoldCause | None:
        if level in self._paused:
            return HoldCause.PAUSE
        if self.breaker.is_holding(level):
            return HoldCause.BREAKER
        return HoldCause.SHARED_LIMIT if self.limits.shared and self.limits.shared.is_holding(now) else None

    def _has_work(self, queue: ReadyQueue) -> bool:
        return queue.has_jobs or (self._claims is not None and self._claims.has_granted(queue))

    def _take(self, queue: ReadyQueue, limit: int, now: float) -> list[CallState]:
        level = queue.level
        is_paused = level in self._paused
        if is_paused or not (breaker_limit := self.breaker.limit(level, now)):
            if self._claims:
                self._claims.give_back(queue, keep=None if is_paused else self._claiming_probe)
            if not is_paused and queue.has_jobs:
                self._step_at(self.breaker.probe_at(level), now)
            return []
        limit = min(limit, breaker_limit, self.policy.concurrency - self.running)
        if has_limits := self.limits.is_active:
            limit = min(limit, self.limits.allowance(level, now))
        calls = self._take_calls(queue, limit, breaker_limit, now)
        if calls:
            self._started(queue, calls, now)
        if self._has_work(queue):
            self._step_at(queue.batch_due, now)
            if has_limits:
                self._step_at(self.limits.want_more(level), now)
        return calls

    def _take_calls(self, queue: ReadyQueue, limit: int, breaker_limit: int, now: float) -> list[CallState]:
        calls: list[CallState] = []
        while True:
            if self._claims:
                taken = self._claims.take(queue, limit - len(calls), breaker_limit - len(calls), now)
            else:
                taken = queue.take(limit - len(calls), now) if limit > 0 else []
            if not self.tenants:
                return taken
            calls += (allowed := self._allowed(taken, now))
            if len(allowed) == len(taken):
                return calls

    def _allowed(self, calls: list[CallState], now: float, *, is_probe: bool = False) -> list[CallState]:
        """Return the calls that their tenants may start, and give the others back to their queue."""
        if not (self.tenants and (refused := self.tenants.start(calls, now, is_probe=is_probe))):
            return calls
        for call in reversed(refused):
            assert isinstance(call.queue, FairQueue)
            if self._claims:
                self._claims.cancel(call)
            call.queue.refuse(call, now)
        returned = set(refused)
        return [call for call in calls if call not in returned]

    def _probe(self, now: float) -> list[CallState]:
        """Start a probe if one is due. With a store, its claim is asked for first."""
        claims, call, calls = self._claims, self._claiming_probe, []
        unpaused = [each for each in self._queues if each.level not in self._paused]
        if claims and call and call.queue in unpaused and claims.is_pending(call):
            calls = claims.take(call.queue, int(self._may_start(call.queue, now)), 0, now)
        elif (call := self.breaker.take_probe(unpaused, partial(self._may_start, now=now), now)) and claims:
            claims.request(call, now)
            self._claiming_probe = call
        elif call:
            calls = [call]
        if calls:
            self._claiming_probe = None
        if calls := self._allowed(calls, now, is_probe=True):
            self._started(calls[0].queue, calls, now)
        return calls

    def _may_start(self, queue: ReadyQueue, now: float) -> bool:
        """Whether the concurrency and the rate limits allow one more call."""
        if not self.limits.allowance(queue.level, now):
            self._step_at(self.limits.want_more(queue.level), now)
            return False
        return self.running < self.policy.concurrency

    def _step_at(self, time: float, now: float) -> None:
        if now < time < self.next_step:
            self.next_step = time

    def _started(self, queue: ReadyQueue, calls: list[CallState], now: float) -> None:
        self.running += len(calls)
        if self.limits.is_active:
            self.limits.spend(queue.level, sum(len(call.jobs) for call in calls))
        self.breaker.started(calls)
        self._is_mains_turn = queue.level != MAIN
        if queue.level != MAIN:
            self._running_retries += len(calls)
            self._overload.retries_started(len(calls), calls[0].jobs[0].record.due / 1000, now)
            # The level moves to the back, so that no level can starve another.
            self._levels.remove(queue)
            self._levels.append(queue)


def _breaker_of(
    policy: Policy, limits: RateLimits, traffic: Traffic, observer: Observer, rng: Random
) -> Breaker:
    """The adaptive breaker is quick. The levels' also see an outage in which some events still succeed."""
    levels = LevelBreakers(policy, traffic, observer)
    if not (plan := policy.adaptive_breaker):
        return levels
    return BothBreakers(
        AdaptiveBreaker(
            policy.name,
            plan.reset_timeout,
            limits.auto,
            traffic,
            partial(observer.holding_changed, policy.name),
            rng,
        ),
        levels,
    )
