"""Sees every handler's calls from their start to their end."""

import math
from collections.abc import Callable, Mapping
from random import Random

from redrive.core.dispatch.admission import Admission
from redrive.core.idempotency.claims import Claims
from redrive.core.idempotency.isolation import Isolation
from redrive.core.idempotency.leases import Leases
from redrive.core.model.observer import Observer
from redrive.core.model.plan import Plan
from redrive.core.model.store import Answer, Operation, Request
from redrive.core.queues.job import Call, Faults
from redrive.core.queues.ready_queue import ReadyQueue
from redrive.core.routing.retry_note import updated_note
from redrive.core.routing.router import Router
from redrive.core.util.timers import Timers


class Dispatcher:
    def __init__(
        self,
        plan: Plan,
        stations: Mapping[str, list[ReadyQueue]],
        router: Router,
        timers: Timers,
        observer: Observer,
        clock: Callable[[], float],
        rng: Random,
    ) -> None:
        self._router = router
        self._clock = clock
        # Without a store no claim is ever asked for, and these three have nothing to do.
        self.leases = Leases(plan.lease or math.inf, owner=f"{rng.getrandbits(64):016x}")
        self._claims = Claims(self.leases, router, timers, observer, clock)
        self._quarantine = Isolation(self.leases, self._claims, self._cancel)
        self._claiming = plan.lease is not None
        claims = self._claims if self._claiming else None
        self.desks = {
            each.name: Admission(each, stations[each.name], None if each.fallback_for else claims, observer)
            for each in plan.with_fallbacks
        }
        self._open = list(self.desks.values())

    @property
    def next_step(self) -> float:
        desks = () if self._quarantine.busy else self._open
        return min([self.leases.renew_at, *(desk.next_step for desk in desks)])

    def stop(self) -> None:
        """From now on only fallbacks start, as they complete an attempt that has been made."""
        self._open = [desk for desk in self._open if desk.policy.fallback_for]

    def start(self, now: float) -> list[Call]:
        calls: list[Call] = []
        if self._quarantine.busy:
            calls = self._quarantine.screen(calls, self._running(), now)
        if not self._quarantine.busy:
            for desk in self._open:
                calls += desk.start(now)
            if self._claiming and any(call.suspect for call in calls):
                calls = self._quarantine.screen(calls, self._running(), now)
        for call in calls:
            if not call.station.policy.fallback_for:  # whose jobs were counted when they were queued
                for job in call.jobs:
                    job.partition.busy += 1
        return calls

    def ended(self, call: Call, faults: Faults) -> None:
        now, policy = self._clock(), call.station.policy
        self.desks[policy.name].ended(call, faults, now)
        for index, job in enumerate(call.jobs):
            job.partition.busy -= 1
            if not (faults and (fault := faults[index])):
                job.settle()
                # A fallback's success leaves no mark: the message has yet to reach its handler.
                if job.claim and not policy.fallback_for:
                    self.leases.end(job, Operation.MARK)
            elif job.partition.gone:
                self.leases.end(job, Operation.GIVE_BACK)  # its new owner runs it again
            else:
                climb = self._router.failed(job, policy, fault, now)
                if job.claim:
                    self.leases.end(
                        job, Operation.RELEASE, updated_note(job.claim.answer.note, job.record, climb)
                    )

    def ended_late(self, call: Call, faults: Faults) -> None:
        for index, job in enumerate(call.jobs):
            if job.claim and not (faults and faults[index]) and not call.station.policy.fallback_for:
                self.leases.mark(job.claim)

    def answered(self, requests: list[Request], answers: list[Answer]) -> None:
        for call in self.leases.answered(requests, answers):
            if call is self._quarantine.alone:
                self._quarantine.cleared()
            else:
                self._claims.answered(call)
        self._quarantine.served(requests)

    def withdraw(self) -> None:
        """Forget the jobs of partitions that are leaving."""
        for desk in self.desks.values():
            for station in () if desk.policy.fallback_for else desk.stations:
                station.withdraw()
                self._claims.withdraw(station)

    def _running(self) -> int:
        return sum(desk.running for desk in self.desks.values())

    def _cancel(self, call: Call) -> None:
        self.desks[call.station.policy.name].cancel(call, self._clock())
