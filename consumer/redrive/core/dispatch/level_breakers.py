"""A circuit breaker for each level. pybreaker keeps the count and the state, and this decides what starts.

Calls do not go through pybreaker, which would run them one at a time and time its reset by the wall clock.
"""

import math
import sys
from contextlib import suppress

import pybreaker

from redrive.core.dispatch.breaker import Breaker
from redrive.core.dispatch.traffic import Traffic
from redrive.core.model.errors import Category, TransientError
from redrive.core.model.failure import Fault
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, BreakerPlan, Policy
from redrive.core.model.snapshot import BreakerSnapshot
from redrive.core.model.work import Faults
from redrive.core.queues.ready_queue import CallState


class _Circuit:
    """Opens after a run of transient failures. While it is open, one call at a time probes the handler."""

    def __init__(self, plan: BreakerPlan) -> None:
        self.state: str = pybreaker.STATE_CLOSED
        """`closed`, `open` or `half-open`."""
        self.probe_at = math.inf
        """When the next probe may start. It is infinite unless the breaker is open."""
        # The epoch rises with each change of state. The result of a call from an earlier epoch is ignored.
        self._epoch = 0
        self._reset_timeout = plan.reset_timeout
        self._threshold = plan.threshold
        self._storage = pybreaker.CircuitMemoryStorage(pybreaker.STATE_CLOSED)
        self._circuit = pybreaker.CircuitBreaker(
            fail_max=plan.threshold, throw_new_error_on_trip=False, state_storage=self._storage
        )

    def limit(self, now: float) -> int:
        """How many calls may start."""
        return sys.maxsize if self.state == pybreaker.STATE_CLOSED else int(now >= self.probe_at)

    def admit(self) -> int:
        """A call starts. Returns the epoch to pass to `record` or `cancel`."""
        if self.state == pybreaker.STATE_OPEN:
            self._circuit.half_open()
            self._changed(probe_at=math.inf)
        return self._epoch

    def record(self, epoch: int, faults: Faults, now: float) -> None:
        """Count a call's result. It counts as failed only if all its messages failed as transient.

        Messages that were deferred, or could not be decoded, are left out.
        """
        storage = self._storage
        if epoch != self._epoch or (not faults and not storage.counter):
            return
        if faults and len(faults) == 1 and _is_transient(faults[0]) and storage.counter + 1 < self._threshold:
            # The state stays as it is, and pybreaker would count this only by catching an exception.
            storage.increment_counter()
            return
        counted = (fault for fault in faults or [None] if not fault or fault.deferral is None)
        outcomes = {fault and fault.category for fault in counted} - {Category.DESERIALIZATION}
        if not outcomes:
            self.cancel(epoch, now)
            return
        with suppress(TransientError):
            self._circuit.call(_fail if outcomes == {Category.TRANSIENT} else _succeed)
        if self._circuit.current_state != self.state:
            is_open = self._circuit.current_state == pybreaker.STATE_OPEN
            self._changed(probe_at=now + self._reset_timeout if is_open else math.inf)

    def cancel(self, epoch: int, now: float) -> None:
        """A call never reached the handler. If it was the probe, the next call may probe at once."""
        if epoch == self._epoch and self.state == pybreaker.STATE_HALF_OPEN:
            self._circuit.open()
            self._changed(probe_at=now)

    def probe_now(self) -> None:
        """Allow a probe now, because the handler succeeded on another stage or an operator asked."""
        if self.state == pybreaker.STATE_OPEN:
            self.probe_at = 0

    def _changed(self, probe_at: float) -> None:
        self.state = self._circuit.current_state
        self.probe_at = probe_at
        self._epoch += 1


class LevelBreakers(Breaker):
    """The breakers of one handler's levels. Each probes with its level's next call."""

    def __init__(self, policy: Policy, traffic: Traffic, observer: Observer) -> None:
        self._policy = policy
        self._traffic = traffic
        self._observer = observer
        # A circuit that an operator has bypassed is left out.
        self._circuits = {level: _Circuit(plan) for level, plan in policy.breakers.items()}
        self._open: dict[_Circuit, float] = {}  # when each opened; half-open circuits count as open
        # When each circuit last opened or failed a probe, unless a call has succeeded since.
        self._failed_at: dict[_Circuit, float] = {}

    @property
    def is_as_new(self) -> bool:
        return not self._open and MAIN not in self._circuits

    def limit(self, level: int, now: float) -> int:
        return self._circuits[level].limit(now) if level in self._circuits else sys.maxsize

    def is_holding(self, level: int) -> bool:
        return self._circuits.get(level) in self._open

    def probe_at(self, level: int) -> float:
        return self._circuits[level].probe_at if level in self._circuits else math.inf

    def started(self, calls: list[CallState]) -> None:
        if circuit := self._circuits.get(calls[0].queue.level):
            for call in calls:
                call.breaker_epoch = circuit.admit()

    def ended(self, call: CallState, faults: Faults, now: float) -> float | None:
        """Count a call's result on its level. A success lets the other levels probe at once."""
        opened_at = None
        if circuit := self._circuits.get(level := call.queue.level):
            before = circuit.state
            circuit.record(call.breaker_epoch, faults, now)
            if circuit.state == "closed":
                self._open.pop(circuit, None)
            elif circuit.state != before:
                # If another call has succeeded since the last probe, this message may well be at fault.
                if self._traffic.succeeded_on_main_at <= self._failed_at.get(circuit, -math.inf):
                    opened_at = self._open.get(circuit)
                self._open.setdefault(circuit, now)
                self._failed_at[circuit] = now
            if circuit.state != before:
                self._observer.breaker_changed(self._policy.name, level, circuit.state)
        if self._open and not (faults and all(faults)):
            self._failed_at.clear()
            for other in self._open.keys() - {circuit}:
                other.probe_now()
        # With few keys, the messages that block them are the only probes, and would soon be used up.
        return opened_at if self._traffic.is_blocked else None

    def cancel(self, call: CallState, now: float) -> None:
        if circuit := self._circuits.get(call.queue.level):
            circuit.cancel(call.breaker_epoch, now)

    def probe_now(self, level: int) -> None:
        if circuit := self._circuits.get(level):
            circuit.probe_now()

    def bypass(self, levels: set[int]) -> None:
        for level, plan in self._policy.breakers.items():
            if level not in levels:
                self._circuits.setdefault(level, _Circuit(plan))
            elif circuit := self._circuits.pop(level, None):
                self._forget(level, circuit)

    def reset(self) -> None:
        for level, plan in self._policy.breakers.items():
            if circuit := self._circuits.get(level):
                self._circuits[level] = _Circuit(plan)
                self._forget(level, circuit)

    def snapshot(self) -> list[BreakerSnapshot]:
        """The state of each breaker. One that is bypassed counts as closed."""
        states = dict.fromkeys(self._policy.breakers, "closed")
        states |= {level: circuit.state for level, circuit in self._circuits.items()}
        return [BreakerSnapshot(self._policy.name, level, state) for level, state in states.items()]

    def _forget(self, level: int, circuit: _Circuit) -> None:
        if self._open.pop(circuit, None) is not None:
            self._observer.breaker_changed(self._policy.name, level, "closed")


def _is_transient(fault: Fault | None) -> bool:
    return fault is not None and fault.category is Category.TRANSIENT and fault.deferral is None


def _fail() -> None:
    raise TransientError


def _succeed() -> None:
    pass
