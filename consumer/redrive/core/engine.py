"""The engine: events go in as method calls, and `step` gives out what to do next.

fetch → wait until due → key's turn → call → route → forward → settle → commit
"""

import math
from collections.abc import Callable, Iterable
from random import Random

from redrive.core.checkpoint import Checkpoint
from redrive.core.desk import Desk
from redrive.core.forwarder import Forwarder
from redrive.core.intake import Intake
from redrive.core.job import Call, Faults, Forward
from redrive.core.observer import Observer
from redrive.core.orders import Orders, PartitionOrder
from redrive.core.partition import Partition
from redrive.core.plan import MAIN, Plan
from redrive.core.record import Fetch, PartitionId
from redrive.core.router import Router
from redrive.core.stage import Stage
from redrive.core.timers import Timers

# `main` reads on until every handler has this many jobs queued. More would only cost memory.
_ENOUGH_QUEUED = 2000


class Engine:
    def __init__(self, plan: Plan, *, clock: Callable[[], float], rng: Random, observer: Observer) -> None:
        self._clock = clock
        self._observer = observer
        self._timers = Timers()
        self._partition_orders: list[PartitionOrder] = []
        self.stages = [Stage(level, plan, self._partition_orders) for level in range(len(plan.names.stages))]
        self.desks = {policy.name: Desk(policy, plan) for policy in plan.policies}
        self._forwarder = Forwarder(self._timers)
        self._router = Router(plan, self._forwarder, observer, rng)
        self._intake = Intake(plan, list(self.desks.values()), self._router, self._timers, clock)
        self._alarms: dict[Partition, float] = {}
        self._stopped = False

    def assigned(self, id: PartitionId, inherited: Checkpoint) -> None:
        self.stages[id.level].assign(id, inherited)

    def revoked(self, ids: Iterable[PartitionId], deadline: float) -> None:
        """Start nothing more for these partitions. Each gets a final commit, by `deadline` at the latest."""
        for partition in self._withdraw(ids):
            self.stages[partition.id.level].release(partition, deadline)

    def fetched(self, fetch: Fetch) -> None:
        if partition := self.stages[fetch.partition.level].receive(fetch):
            self._admit(partition)

    def called(self, call: Call, faults: Faults, seconds: float = 0.0) -> None:
        policy = call.station.policy
        self.desks[policy.name].ended(call)
        self._observer.called(call, faults, seconds)
        for index, job in enumerate(call.jobs):
            job.partition.busy -= 1
            if faults and (fault := faults[index]):
                self._router.failed(job, policy, fault, self._clock())
            else:
                self._router.settle(job)

    def forwarded(self, forward: Forward) -> None:
        self._forwarder.acknowledged(forward)
        self._observer.forwarded(forward)
        self._router.settle(forward.job)

    def refused(self, forward: Forward, cause: str, too_large: bool = False) -> None:
        self._forwarder.refused(forward, self._clock(), too_large=too_large)
        self._observer.refused(forward, cause)
        # The refusal may last, and a failed message is overtaken in any case.
        if forward.job.line:
            forward.job.line.leave(forward.job)

    def stop(self) -> None:
        """Start no more calls. The partitions are still to be revoked."""
        self._stopped = True

    def commit(self) -> None:
        """Order a commit for every partition that has moved."""
        for stage in self.stages:
            stage.commit()

    def step(self) -> Orders:
        now = self._clock()
        self._timers.run(now)
        calls = [] if self._stopped else [call for desk in self.desks.values() for call in desk.start()]
        for call in calls:
            for job in call.jobs:
                job.partition.busy += 1
        for stage in self.stages:
            stage.step(now)
        orders = Orders(calls, self._forwarder.take(), self._partition_orders.copy())
        self._partition_orders.clear()
        return orders

    @property
    def next_step(self) -> float:
        """When to step again if nothing happens before."""
        return min(self._timers.next_at, *(stage.next_deadline for stage in self.stages))

    def wants_records(self, level: int) -> bool:
        """A level always does: any record still unread may be due first."""
        return level != MAIN or any(
            desk.stations[MAIN].queued < _ENOUGH_QUEUED for desk in self.desks.values()
        )

    def _admit(self, partition: Partition) -> None:
        # Work that is done before the inherited checkpoint has been read to its end cannot be committed.
        if not (partition.progress.caught_up or partition.paused):
            return
        partition.collect_due(self._clock())
        if partition.due:
            self._intake.admit(partition)
        if partition.next_due < self._alarms.get(partition, math.inf):
            self._alarms[partition] = partition.next_due
            self._timers.at(partition.next_due, partition, self._ring, partition)

    def _ring(self, partition: Partition) -> None:
        if self._alarms.get(partition, math.inf) <= self._clock():
            del self._alarms[partition]
            self._admit(partition)

    def _withdraw(self, ids: Iterable[PartitionId]) -> list[Partition]:
        partitions = [partition for id in ids if (partition := self.stages[id.level].partitions.get(id))]
        self._timers.cancel(set(partitions))
        for desk in self.desks.values():
            for station in desk.stations:
                station.forget(set(partitions))
        for partition in partitions:
            self._alarms.pop(partition, None)
        return partitions
