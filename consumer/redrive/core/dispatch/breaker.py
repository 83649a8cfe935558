"""A circuit breaker: pybreaker keeps the count and the state, and admission is decided here.

Calls do not go through pybreaker, which would run them one at a time and time its reset by the wall clock.
"""

import math
import sys
from contextlib import suppress

import pybreaker

from redrive.core.model.errors import Category, TransientError
from redrive.core.model.plan import BreakerPlan
from redrive.core.queues.job import Faults


class Breaker:
    def __init__(self, plan: BreakerPlan) -> None:
        self.state: str = pybreaker.STATE_CLOSED
        self.probe_at = math.inf
        self.epoch = 0
        """Rises with each change of state. A call that began before a change says nothing about now."""
        self._reset_timeout = plan.reset_timeout
        self._circuit = pybreaker.CircuitBreaker(fail_max=plan.threshold, throw_new_error_on_trip=False)

    def room(self, now: float) -> int:
        """How many calls may start."""
        return sys.maxsize if self.state == pybreaker.STATE_CLOSED else int(now >= self.probe_at)

    def admit(self) -> int:
        """Returns the epoch to give to `record`."""
        if self.state == pybreaker.STATE_OPEN:
            self._circuit.half_open()
            self._changed(probe_at=math.inf)
        return self.epoch

    def record(self, epoch: int, faults: Faults, now: float) -> None:
        if epoch != self.epoch or (not faults and not self._circuit.fail_counter):
            return
        outcomes = {fault and fault.category for fault in faults or [None]} - {Category.DESERIALIZATION}
        if not outcomes:
            self.give_back(epoch, now)
            return
        with suppress(TransientError):
            self._circuit.call(_fail if outcomes == {Category.TRANSIENT} else _pass)
        if self._circuit.current_state != self.state:
            is_open = self._circuit.current_state == pybreaker.STATE_OPEN
            self._changed(probe_at=now + self._reset_timeout if is_open else math.inf)

    def give_back(self, epoch: int, now: float) -> None:
        """The call never reached the handler. If it was the probe, the next in line is."""
        if epoch == self.epoch and self.state == pybreaker.STATE_HALF_OPEN:
            self._circuit.open()
            self._changed(probe_at=now)

    def probe_now(self) -> None:
        """There is word that the handler works again."""
        if self.state == pybreaker.STATE_OPEN:
            self.probe_at = 0

    def _changed(self, probe_at: float) -> None:
        self.state = self._circuit.current_state
        self.probe_at = probe_at
        self.epoch += 1


def _fail() -> None:
    raise TransientError


def _pass() -> None:
    pass
