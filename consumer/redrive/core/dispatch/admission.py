"""Decides which of one handler's calls start, by its concurrency, limits, breakers and pauses."""

import math
import sys
from collections import deque
from collections.abc import Mapping
from random import Random

from redrive.core.dispatch.adaptive_breaker import AdaptiveBreaker
from redrive.core.dispatch.breaker import LevelBreakers
from redrive.core.dispatch.overload import RetryOverload
from redrive.core.dispatch.probes import ProbeChooser
from redrive.core.dispatch.rate_limits import RateLimits
from redrive.core.idempotency.claims import Claims
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Policy
from redrive.core.model.snapshot import BreakerSnapshot, Hold, HoldCause
from redrive.core.model.work import Faults
from redrive.core.queues.ready_queue import CallState, ReadyQueue
from redrive.core.stored.control import Directive


class Admission:
    """Shares one handler's capacity among its stages. `queues` has a ready queue for each level."""

    def __init__(
        self, policy: Policy, queues: list[ReadyQueue], claims: Claims | None, observer: Observer, rng: Random
    ) -> None:
        self.policy = policy
        self.limits = RateLimits(policy)
        self._queues = queues
        self._main = queues[MAIN]
        self._levels = deque(queues[1:])
        self._claims = claims
        self._observer = observer
        self._rng = rng
        self._breakers = LevelBreakers(policy, observer)
        adaptive = policy.adaptive_breaker
        self._adaptive = AdaptiveBreaker(adaptive.reset_timeout) if adaptive else None
        self._probes: ProbeChooser | None = None  # It is set while the adaptive breaker holds.
        self._claiming_probe: CallState | None = None
        self._is_held_by_main = False
        self._paused: set[int] = set()
        self._bypassed: set[int] = set()
        self._running = 0
        self._running_retries = 0
        self._is_mains_turn = False
        self._overload = RetryOverload(policy.concurrency)
        self._next_step = math.inf

    @property
    def running(self) -> int:
        """How many calls have been admitted and have not ended."""
        return self._running

    @property
    def next_step(self) -> float:
        """When a breaker, a rate limit or a batch's wait may let a queued job start."""
        return self._next_step

    def admit(self, now: float) -> list[CallState]:
        """Choose the calls that start now.

        Retries go first, so that they are on time. They take more than half of the concurrency only if
        `main` leaves it unused, or if it adds retries faster than they can run. When capacity comes one call
        at a time, as under a rate limit, retries and `main` take turns.
        """
        self._next_step = math.inf
        if self._claims:
            levels = list(filter(self._has_work, self._levels))
        else:
            levels = [queue for queue in self._levels if queue.has_jobs]
        calls: list[CallState] = []
        if levels:
            half = for_retries = max(1, self.policy.concurrency // 2)
            if self._overload.holds_main_back:
                for_retries = max(self.policy.concurrency - 1, 1)
            elif self._is_mains_turn and self._running - self._running_retries < half:
                calls += self._take(self._main, 1, now)
            for queue in levels:
                calls += self._take(queue, for_retries - self._running_retries, now)
        for queue in (self._main, *levels):
            calls += self._take(queue, self.policy.concurrency, now)
        if self._adaptive and self._probes and not self._is_held_by_main:
            calls += self._probe(self._adaptive, self._probes, now)
        return calls

    def ended(self, call: CallState, faults: Faults, now: float) -> None:
        """Free the call's capacity, and give its result to the breakers and the automatic rate limit."""
        level, breakers, auto = call.queue.level, self._breakers, self.limits.auto
        self._running -= 1
        if level != MAIN:
            self._running_retries -= 1
        elif faults:
            self._overload.main_called(faults, now)
        if level in breakers.by_level or breakers.open:
            breakers.record(level, call.breaker_epoch, faults, now)
        if self._adaptive:
            if faults and all(faults) and level in self._bypassed:
                self._adaptive.cancel(call)
            else:
                self._adaptive.record(call, faults, now, excuses_overload=bool(auto and auto.can_slow_down))
                self._update_hold(self._adaptive)
        if auto:
            auto.record(len(call.jobs), faults, now)

    def cancel(self, call: CallState, now: float) -> None:
        """Free the capacity of a call that was admitted, and whose result must not count."""
        self._running -= 1
        if call.queue.level != MAIN:
            self._running_retries -= 1
        if breaker := self._breakers.by_level.get(call.queue.level):
            breaker.cancel(call.breaker_epoch, now)
        if self._adaptive:
            self._adaptive.cancel(call)

    def probe_now(self, level: int) -> None:
        """Let a level's breaker probe at once, if it is open."""
        if breaker := self._adaptive or self._breakers.by_level.get(level):
            breaker.probe_now()

    def follow_main(self, is_holding: bool) -> None:
        """Hold without probing, while the adaptive breakers of other processes hold and probe on `main`."""
        if self._adaptive and is_holding != self._is_held_by_main:
            self._is_held_by_main = is_holding
            self._adaptive.probe_now()

    def obey(self, paused: set[int], bypassed: set[int], limits: Mapping[int, Directive]) -> None:
        """Apply directives: the levels that are paused, that ignore their breakers, or are limited."""
        if self._adaptive and bypassed - self._bypassed:
            self._adaptive.reset()
            self._update_hold(self._adaptive)
        self._paused, self._bypassed = paused, bypassed
        self._breakers.bypass(bypassed)
        self.limits.obey(limits)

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

    def breakers(self) -> list[BreakerSnapshot]:
        """The state of each breaker."""
        if self._adaptive:
            return [BreakerSnapshot(self.policy.name, None, self._adaptive.state)]
        return self._breakers.snapshot()

    def _hold_cause(self, level: int, now: float) -> HoldCause | None:
        if level in self._paused:
            return HoldCause.PAUSE
        if self._only_probes(level) or self._breakers.by_level.get(level) in self._breakers.open:
            return HoldCause.BREAKER
        return HoldCause.SHARED_LIMIT if self.limits.shared and self.limits.shared.is_holding(now) else None

    def _only_probes(self, level: int) -> bool:
        return (self._probes is not None or self._is_held_by_main) and level not in self._bypassed

    def _update_hold(self, adaptive: AdaptiveBreaker) -> None:
        """Begin or end the hold, if the breaker has changed its state."""
        if adaptive.is_holding != (self._probes is not None):
            self._probes = ProbeChooser(self._rng) if adaptive.is_holding else None
            self._claiming_probe = None
            self._observer.holding_changed(self.policy.name, adaptive.is_holding)

    def _has_work(self, queue: ReadyQueue) -> bool:
        return queue.has_jobs or (self._claims is not None and self._claims.has_granted(queue))

    def _take(self, queue: ReadyQueue, limit: int, now: float) -> list[CallState]:
        level = queue.level
        breaker = self._breakers.by_level.get(level)
        breaker_limit = breaker.limit(now) if breaker else sys.maxsize
        is_paused = level in self._paused
        if is_paused or not breaker_limit or (self._adaptive and self._only_probes(level)):
            if self._claims:
                self._claims.give_back(
                    queue, keep=None if is_paused or self._is_held_by_main else self._claiming_probe
                )
            if breaker and not is_paused and queue.has_jobs:
                self._step_at(breaker.probe_at, now)
            return []
        limit = min(limit, breaker_limit, self.policy.concurrency - self._running)
        if has_limits := self.limits.is_active:
            limit = min(limit, self.limits.allowance(level, now))
        if self._claims:
            calls = self._claims.take(queue, limit, breaker_limit, now)
        else:
            calls = queue.take(limit, now) if limit > 0 else []
        if calls:
            self._started(queue, calls, now)
        if self._has_work(queue):
            self._step_at(queue.batch_due, now)
            if has_limits:
                self._step_at(self.limits.want_more(level), now)
        return calls

    def _probe(self, adaptive: AdaptiveBreaker, probes: ProbeChooser, now: float) -> list[CallState]:
        """Start a probe if one is due. With a store, its claim is asked for first."""
        claims, call = self._claims, self._claiming_probe
        if claims and call and claims.is_pending(call):
            started = claims.take(call.queue, int(self._may_start(call.queue, now)), 0, now)
        elif call := self._choose_probe(adaptive, probes, now):
            if claims:
                claims.request(call, now)
                self._claiming_probe = call
            started = [] if claims else [call]
        else:
            return []
        if started:
            self._claiming_probe = None
            adaptive.probe_started(call, is_retry=call.queue.level != MAIN)
            self._started(call.queue, started, now)
        return started

    def _choose_probe(self, adaptive: AdaptiveBreaker, probes: ProbeChooser, now: float) -> CallState | None:
        """A first attempt is the better probe, because its message has all of its retries left."""
        for with_retry, candidates in ((False, [self._main]), (True, self._queues[1:])):
            held = [
                each
                for each in candidates
                if each.has_jobs and self._only_probes(each.level) and each.level not in self._paused
            ]
            if not held:
                continue
            if (due := adaptive.probe_at(with_retry=with_retry)) > now:
                self._step_at(due, now)
                continue
            startable = [each for each in held if self._may_start(each, now)]
            if startable and (call := probes.take(startable)):
                return call
        return None

    def _may_start(self, queue: ReadyQueue, now: float) -> bool:
        """Whether the concurrency and the rate limits allow one more call."""
        if not self.limits.allowance(queue.level, now):
            self._step_at(self.limits.want_more(queue.level), now)
            return False
        return self._running < self.policy.concurrency

    def _step_at(self, time: float, now: float) -> None:
        if now < time < self._next_step:
            self._next_step = time

    def _started(self, queue: ReadyQueue, calls: list[CallState], now: float) -> None:
        self._running += len(calls)
        if self.limits.is_active:
            self.limits.spend(queue.level, sum(len(call.jobs) for call in calls))
        if breaker := self._breakers.by_level.get(queue.level):
            for call in calls:
                call.breaker_epoch = breaker.admit()
        self._is_mains_turn = queue.level != MAIN
        if queue.level != MAIN:
            self._running_retries += len(calls)
            self._overload.retries_started(len(calls), calls[0].jobs[0].record.due / 1000, now)
            # The level moves to the back, so that no level can starve another.
            self._levels.remove(queue)
            self._levels.append(queue)
