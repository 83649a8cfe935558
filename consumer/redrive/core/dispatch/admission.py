"""Decides which of one handler's calls start: its concurrency, its rate limit and its breakers."""

import math
import sys
from collections import deque

from redrive.core.dispatch.breaker import Breaker
from redrive.core.idempotency.claims import Claims
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Policy
from redrive.core.queues.job import Call, Faults
from redrive.core.queues.ready_queue import ReadyQueue
from redrive.core.util.rate_limiter import RateLimiter


class Admission:
    def __init__(
        self, policy: Policy, stations: list[ReadyQueue], claims: Claims | None, observer: Observer
    ) -> None:
        self.policy = policy
        self.stations = stations
        self.breakers = {level: Breaker(plan) for level, plan in policy.breakers.items()}
        self.running = 0
        self.next_step = math.inf
        self._claims = claims
        self._observer = observer
        self._limiter = RateLimiter(policy.rate_limit) if policy.rate_limit else None
        self._retrying = 0
        self._levels = deque(stations[1:])
        self._tripped: set[Breaker] = set()

    def start(self, now: float) -> list[Call]:
        """Retries go first, to be on time, but take more than half only if `main` leaves room."""
        self.next_step = math.inf
        half = max(1, self.policy.concurrency // 2)
        levels = [station for station in self._levels if station.ready or station.rota or station.claimed]
        calls: list[Call] = []
        for station in levels:
            calls += self._take(station, half - self._retrying, now)
        for station in (self.stations[MAIN], *levels):
            calls += self._take(station, self.policy.concurrency, now)
        return calls

    def ended(self, call: Call, faults: Faults, now: float) -> None:
        self._free(call)
        if breaker := self.breakers.get(call.station.level):
            state = breaker.state
            breaker.record(call.epoch, faults, now)
            if breaker.state != state:
                (self._tripped.discard if breaker.state == "closed" else self._tripped.add)(breaker)
                self._observer.breaker_changed(self.policy.name, call.station.level, breaker.state)
        if self._tripped and not (faults and all(faults)):
            for other in self._tripped - {breaker}:
                other.probe_now()

    def cancel(self, call: Call, now: float) -> None:
        """A call that was started is not to be made after all."""
        self._free(call)
        if breaker := self.breakers.get(call.station.level):
            breaker.give_back(call.epoch, now)

    def _free(self, call: Call) -> None:
        self.running -= 1
        if call.station.level != MAIN:
            self._retrying -= 1

    def _take(self, station: ReadyQueue, most: int, now: float) -> list[Call]:
        breaker, limiter = self.breakers.get(station.level), self._limiter
        room = breaker.room(now) if breaker else sys.maxsize
        most = min(
            most, room, self.policy.concurrency - self.running, limiter.allowance(now) if limiter else most
        )
        if self._claims:
            calls = self._claims.take(station, most, room, now)
        else:
            calls = station.take(most, now) if most > 0 else []
        if calls:
            self._started(station, calls, breaker)
        if station.ready or station.rota or station.claimed:
            for time in (breaker and breaker.probe_at, limiter and limiter.free_at, station.batch_due):
                if time and time > now:
                    self.next_step = min(self.next_step, time)
        return calls

    def _started(self, station: ReadyQueue, calls: list[Call], breaker: Breaker | None) -> None:
        self.running += len(calls)
        if self._limiter:
            self._limiter.spend(sum(len(call.jobs) for call in calls))
        if breaker:
            for call in calls:
                call.epoch = breaker.admit()
        if station.level != MAIN:
            self._retrying += len(calls)
            # To the back, so that no level can starve another.
            self._levels.remove(station)
            self._levels.append(station)
