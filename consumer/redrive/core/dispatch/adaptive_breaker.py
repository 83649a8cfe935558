"""A breaker that tells an outage from a run of bad records, by whether other records succeed."""

import math
import sys
from collections.abc import Callable, Sequence
from random import Random

from redrive.core.dispatch.auto_rate import AutoRate
from redrive.core.dispatch.breaker import Breaker
from redrive.core.dispatch.probes import ProbeChooser
from redrive.core.model.errors import Category
from redrive.core.model.failure import Fault
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN
from redrive.core.model.snapshot import BreakerSnapshot, HoldCause
from redrive.core.model.work import Faults
from redrive.core.queues.ready_queue import CallState, ReadyQueue
from redrive.core.stored.partition_status import PartitionStatus

_MIN_BUDGET = 20
_FIRST_INTERVAL = 0.1
_MAX_INTERVAL = 2.0


class AdaptiveBreaker(Breaker):
    """Holds a handler's records once a budget of failed calls is spent. Any success refills the budget.

    While it holds, one probe runs at a time. A probe with a message that has failed before brings that
    message nearer to the DLQ, so such probes may be up to `retry_interval` seconds apart. While `auto_rate`
    can be lowered, a refusal by a busy system spends nothing.
    """

    def __init__(
        self, handler: str, retry_interval: float, auto_rate: AutoRate | None, observer: Observer, rng: Random
    ) -> None:
        self._handler = handler
        self._retry_interval = max(retry_interval, _MAX_INTERVAL)
        self._auto_rate = auto_rate
        self._observer = observer
        self._rng = rng
        self._full_budget = self._budget = _MIN_BUDGET
        self._interval = _FIRST_INTERVAL
        # The times from which the interval counts, for a probe with a first attempt and for one with a retry.
        # First attempts that neither fail nor succeed move only the first, so they cannot starve the retries.
        self._last_result = self._last_retry_result = -math.inf
        self._probes: ProbeChooser | None = None  # It is set while the budget is spent.
        self._probe: CallState | None = None
        self._bypassed: set[int] = set()
        self._is_held_by_main = False

    @property
    def chooses_probes(self) -> bool:
        return self._probes is not None and not self._is_held_by_main

    def limit(self, level: int, now: float) -> int:
        return 0 if self.is_holding(level) else sys.maxsize

    def is_holding(self, level: int) -> bool:
        return (self._probes is not None or self._is_held_by_main) and level not in self._bypassed

    def probe_at(self, level: int) -> float:
        if self._probe or not self.chooses_probes:
            return math.inf
        if level != MAIN:
            return self._last_retry_result + self._interval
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

    def started(self, calls: list[CallState]) -> None:
        if self.is_holding(calls[0].queue.level):
            self._probe = calls[0]

    def ended(self, call: CallState, faults: Faults, now: float) -> None:
        """Count a call's result. A batch succeeds if any of its messages does."""
        if not (faults and all(faults)):
            # A probe that passes shows that the records were at fault, and more like them may follow.
            full = 2 * self._full_budget if call is self._probe else self._full_budget - 1
            self._full_budget = max(full, _MIN_BUDGET)
            self._refill()
        elif call.queue.level in self._bypassed:
            self.cancel(call, now)
        elif call is self._probe:
            self._probe_failed(call, [each for each in faults if each], now)
        elif not self._probes and any(each and self._spends_budget(each) for each in faults):
            self._budget -= 1
            self._last_result = self._last_retry_result = now
            if not self._budget:
                self._probes = ProbeChooser(self._rng)
                self._observer.holding_changed(self._handler, True)

    def cancel(self, call: CallState, now: float) -> None:
        if call is self._probe:
            self._probe = None

    def probe_now(self, level: int) -> None:
        self._last_result = self._last_retry_result = -math.inf

    def bypass(self, levels: set[int]) -> None:
        if levels - self._bypassed:
            self._refill()
        self._bypassed = levels

    def main_committed(self, statuses: Sequence[PartitionStatus]) -> None:
        """Hold without probing, while the breakers of other processes hold and probe on `main`.

        Without this, the few records that failed before `main` began to hold would climb on to the DLQ.
        """
        causes = {each.holds.get(self._handler) for each in statuses}
        if (causes == {HoldCause.BREAKER}) != self._is_held_by_main:
            self._is_held_by_main = not self._is_held_by_main
            self.probe_now(MAIN)

    def snapshot(self) -> list[BreakerSnapshot]:
        state = "closed" if not self._probes else "half-open" if self._probe else "open"
        return [BreakerSnapshot(self._handler, None, state)]

    def _probe_failed(self, call: CallState, faults: list[Fault], now: float) -> None:
        self._probe, has_failed = None, any(map(self._spends_budget, faults))
        if any(each.category is not Category.DESERIALIZATION for each in faults):
            self._last_result = now
            if has_failed or call.queue.level != MAIN:
                self._last_retry_result = now
        if has_failed:
            self._interval = min(2 * self._interval, self._retry_interval)

    def _refill(self) -> None:
        self._budget, self._interval, self._probe = self._full_budget, _FIRST_INTERVAL, None
        if self._probes:
            self._probes = None
            self._observer.holding_changed(self._handler, False)

    def _spends_budget(self, fault: Fault) -> bool:
        is_slowing_down = fault.is_overload and self._auto_rate is not None and self._auto_rate.can_slow_down
        return fault.category.retryable and fault.deferral is None and not is_slowing_down
