"""Shares one handler's concurrency among the stages."""

from collections import deque

from redrive.core.job import Call
from redrive.core.plan import MAIN, Plan, Policy
from redrive.core.station import Station


class Desk:
    def __init__(self, policy: Policy, plan: Plan) -> None:
        self.policy = policy
        self.stations = [Station(policy, level, plan.ordering) for level in range(len(plan.names.stages))]
        self.running = 0
        self._retrying = 0
        self._levels = deque(self.stations[1:])

    def start(self) -> list[Call]:
        """Retries go first, to be on time, but take more than half only if `main` leaves room."""
        half = max(1, self.policy.concurrency // 2)
        levels = [station for station in self._levels if station.ready or station.rota]
        calls: list[Call] = []
        for station in levels:
            calls += self._take(station, half - self._retrying)
        for station in (self.stations[MAIN], *levels):
            calls += self._take(station, self.policy.concurrency)
        return calls

    def ended(self, call: Call) -> None:
        self.running -= 1
        if call.station.level != MAIN:
            self._retrying -= 1

    def _take(self, station: Station, most: int) -> list[Call]:
        most = min(most, self.policy.concurrency - self.running)
        calls = station.take(most) if most > 0 else []
        self.running += len(calls)
        if calls and station.level != MAIN:
            self._retrying += len(calls)
            # To the back, so that no level can starve another.
            self._levels.remove(station)
            self._levels.append(station)
        return calls
