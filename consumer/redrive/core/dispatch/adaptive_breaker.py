"""A breaker that tells an outage from a run of bad records, by whether other records succeed."""

import math
import sys
from collections.abc import Callable, Container
from random import Random

from redrive.core.dispatch.auto_rate import AutoRate
from redrive.core.dispatch.breaker import Breaker
from redrive.core.dispatch.probes import Candidates, ProbeChooser
from redrive.core.dispatch.traffic import QUIET_AFTER, Traffic
from redrive.core.model.errors import Category
from redrive.core.model.failure import Fault
from redrive.core.model.plan import MAIN
from redrive.core.model.snapshot import BreakerSnapshot
from redrive.core.model.work import Faults
from redrive.core.queues.ready_queue import CallState, ReadyQueue

MIN_BUDGET = 20
_FIRST_INTERVAL = 0.1
_MAX_INTERVAL = 2.0


class AdaptiveBreaker(Breaker):
    """Holds a handler's records once a budget of failed calls is spent. Any success refills the budget.

    While it holds, one probe runs at a time. A probe with a retry spends no attempt, and such probes may be
    up to `retry_interval` seconds apart. While `auto_rate` can be lowered, a refusal by a busy system spends
    none of the budget.

    It holds only while there are untried messages to protect. On an idle service, retries follow the ladder.
    `on_change` is told whether it now holds, and whether it stopped because the service is idle.
    """

    def __init__(
        self,
        handler: str,
        retry_interval: float,
        auto_rate: AutoRate | None,
        traffic: Traffic,
        on_change: Callable[[bool, bool], None],
        rng: Random,
        untried_levels: Container[int] = (MAIN,),
    ) -> None:
        self._handler = handler
        self._retry_interval = max(retry_interval, _MAX_INTERVAL)
        self._auto_rate = auto_rate
        self._traffic = traffic
        self._on_change = on_change
        self._untried_levels = untried_levels
        self._rng = rng
        self._full_budget = self._budget = MIN_BUDGET
        self._interval = _FIRST_INTERVAL
        # The times from which the interval counts, for a probe with a first attempt and for one with a retry.
        # First attempts that neither fail nor succeed move only the first, so they cannot starve the retries.
        self._last_result = self._last_retry_result = -math.inf
        self._probes: ProbeChooser | None = None  # It is set while the breaker holds.
        self._probe: CallState | None = None
        self._bypassed: set[int] = set()
        self._is_held_by_main = False
        self._opened_at = self._quiet_at = -math.inf
        self._refilled_for = 0  # the latest success in a process that runs `main`

    @property
    def holding_since(self) -> float | None:
        """When it opened, if it holds."""
        return self._opened_at if self._probes else None

    @property
    def is_as_new(self) -> bool:
        """Whether it remembers no failure."""
        return self._budget == MIN_BUDGET == self._full_budget

    def update(self, untried_at: float, now: float) -> bool:
        """While other processes hold and probe on `main`, this one holds without probing.

        Otherwise the few records that failed before `main` began to hold would climb on to the DLQ.
        """
        self._quiet_at = untried_at + QUIET_AFTER
        if self._traffic.succeeded_on_main_at > self._refilled_for:
            self._refilled_for = self._traffic.succeeded_on_main_at
            self.reset()
        if self._probes and now >= self._quiet_at:
            self._stop_holding(is_idle=True)
        if self._traffic.is_probed_on_main(self._handler, now) != self._is_held_by_main:
            self._is_held_by_main = not self._is_held_by_main
            self.probe_now(MAIN)
        return self._probes is not None and not self._is_held_by_main

    def limit(self, level: int, now: float) -> int:
        return 0 if self.is_holding(level) else sys.maxsize

    def is_holding(self, level: int) -> bool:
        return (self._probes is not None or self._is_held_by_main) and level not in self._bypassed

    def probe_at(self, level: int) -> float:
        if self._probe or not self._probes or self._is_held_by_main:
            return math.inf
        if level not in self._untried_levels:
            return min(self._last_retry_result + self._interval, self._quiet_at)
        return self._last_result + min(self._interval, _MAX_INTERVAL)

    def take_probe(
        self, queues: list[ReadyQueue], may_start: Callable[[ReadyQueue], bool], now: float
    ) -> CallState | None:
        """A first attempt is the better probe, because its message has all of its retries left."""
        due = [
            each
            for each in queues
            if each.has_jobs and self.is_holding(each.level) and self.probe_at(each.level) <= now
        ]
        for is_retry in (False, True):
            startable = [each for each in due if (each.level != MAIN) == is_retry and may_start(each)]
            if startable and self._probes and (call := self._probes.take(startable)):
                return call
        return None

    def choose_probe(self, candidates: Candidates) -> CallState | None:
        """Remove a probe from jobs that are held, for a caller that knows that one is due."""
        return self._probes.take([candidates]) if self._probes else None

    def started(self, calls: list[CallState]) -> None:
        if self.is_holding(calls[0].queue.level):
            self._probe = calls[0]

    def ended(self, call: CallState, faults: Faults, now: float) -> float | None:
        """Count a call's result. A batch succeeds if any of its messages does."""
        if not (faults and all(faults)):
            # A probe that passes shows that the records were at fault, and more like them may follow.
            full = 2 * self._full_budget if call is self._probe else self._full_budget - 1
            self._full_budget, self._traffic.succeeded_at = max(full, MIN_BUDGET), now
            self.reset()
        elif call.queue.level in self._bypassed:
            self.cancel(call, now)
        elif call is self._probe:
            self._probe_failed(call, [each for each in faults if each], now)
            return self._opened_at
        elif not self._probes and any(each and self._spends_budget(each) for each in faults):
            # A process without `main` has not seen most of the message's earlier failures.
            self._budget -= 1 + call.jobs[0].attempts if self._traffic.is_apart_from_main else 1
            self._last_result = self._last_retry_result = now
            if self._budget <= 0 and now < self._quiet_at:
                self._probes, self._opened_at = ProbeChooser(self._rng), now
                self._on_change(True, False)
        return None

    def cancel(self, call: CallState, now: float) -> None:
        if call is self._probe:
            self._probe = None

    def probe_now(self, level: int) -> None:
        self._last_result = self._last_retry_result = -math.inf

    def bypass(self, levels: set[int]) -> None:
        if levels - self._bypassed:
            self.reset()
        self._bypassed = levels

    def reset(self) -> None:
        self._budget = self._full_budget
        if self._probes:
            self._stop_holding(is_idle=False)

    def snapshot(self) -> list[BreakerSnapshot]:
        state = "closed" if not self._probes else "half-open" if self._probe else "open"
        return [BreakerSnapshot(self._handler, None, state)]

    def _probe_failed(self, call: CallState, faults: list[Fault], now: float) -> None:
        self._probe, has_failed = None, any(map(self._spends_budget, faults))
        if not call.jobs[0].attempts:
            self._traffic.probed_at = now
        if any(each.category is not Category.DESERIALIZATION for each in faults):
            self._last_result = now
            if has_failed or call.queue.level not in self._untried_levels:
                self._last_retry_result = now
        if has_failed:
            self._interval = min(2 * self._interval, self._retry_interval)

    def _stop_holding(self, *, is_idle: bool) -> None:
        self._probes, self._probe, self._interval = None, None, _FIRST_INTERVAL
        self._on_change(False, is_idle)

    def _spends_budget(self, fault: Fault) -> bool:
        is_slowing_down = fault.is_overload and self._auto_rate is not None and self._auto_rate.can_slow_down
        return fault.category.retryable and fault.deferral is None and not is_slowing_down
