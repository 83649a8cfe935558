"""A breaker that tells an outage from a run of bad records, by whether other records succeed."""

import math

from redrive.core.model.errors import Category
from redrive.core.model.failure import Fault
from redrive.core.model.work import Faults

_MIN_BUDGET = 20
_FIRST_INTERVAL = 0.1
_MAX_INTERVAL = 2.0


class AdaptiveBreaker:
    """Holds a handler's records once a budget of failed calls is spent. Any success refills the budget.

    While it holds, one probe runs at a time. A probe with a message that has failed before brings that
    message nearer to the DLQ, so such probes may be up to `retry_interval` seconds apart.
    """

    def __init__(self, retry_interval: float) -> None:
        self._retry_interval = max(retry_interval, _MAX_INTERVAL)
        self._full_budget = self._budget = _MIN_BUDGET
        self._interval = _FIRST_INTERVAL
        # The times from which the interval counts, for a probe with a first attempt and for one with a retry.
        # First attempts that neither fail nor succeed move only the first, so they cannot starve the retries.
        self._last_result = self._last_retry_result = -math.inf
        self._probe: object = None
        self._probe_is_retry = False

    @property
    def is_holding(self) -> bool:
        """Whether only probes may run."""
        return self._budget <= 0

    @property
    def state(self) -> str:
        """`closed`, `open` or `half-open`, as for the levels' breakers."""
        return "closed" if not self.is_holding else "half-open" if self._probe else "open"

    def probe_at(self, *, with_retry: bool) -> float:
        """When the next probe may start, with a retry or with a first attempt."""
        if self._probe:
            return math.inf
        if with_retry:
            return self._last_retry_result + self._interval
        return self._last_result + min(self._interval, _MAX_INTERVAL)

    def probe_started(self, call: object, *, is_retry: bool) -> None:
        """This call is the probe, until it is given to `record` or `cancel`."""
        self._probe, self._probe_is_retry = call, is_retry

    def record(self, call: object, faults: Faults, now: float, *, excuses_overload: bool) -> None:
        """Count a call's result. A batch succeeds if any of its messages does.

        If `excuses_overload`, a refusal by a busy system spends nothing, because the rate is being lowered.
        """
        was_probe = call is self._probe
        if not (faults and all(faults)):
            # A probe that passes shows that the records were at fault, and more like them may follow.
            full = 2 * self._full_budget if was_probe else self._full_budget - 1
            self._full_budget = max(full, _MIN_BUDGET)
            self.reset()
            return
        has_failed = any(each and _spends_budget(each, excuses_overload) for each in faults)
        if was_probe:
            self._probe = None
            if any(each and each.category is not Category.DESERIALIZATION for each in faults):
                self._last_result = now
                if has_failed or self._probe_is_retry:
                    self._last_retry_result = now
            if has_failed:
                self._interval = min(2 * self._interval, self._retry_interval)
        elif has_failed and not self.is_holding:
            self._budget -= 1
            self._last_result = self._last_retry_result = now

    def cancel(self, call: object) -> None:
        """A call never reached the handler. If it was the probe, another may start at once."""
        if call is self._probe:
            self._probe = None

    def probe_now(self) -> None:
        """Allow a probe now, because an operator has asked for retries to run."""
        self._last_result = self._last_retry_result = -math.inf

    def reset(self) -> None:
        """Refill the budget, and so stop holding."""
        self._budget, self._interval, self._probe = self._full_budget, _FIRST_INTERVAL, None


def _spends_budget(fault: Fault, excuses_overload: bool) -> bool:
    is_excused = fault.deferral is not None or (excuses_overload and fault.is_overload)
    return fault.category.retryable and not is_excused
