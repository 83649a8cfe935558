"""The engine: events go in as method calls, and `step` gives out what to do next.

fetch → wait until due → key's turn → claim → breaker, rate limit → call → route → forward → settle → commit
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from random import Random

from redrive.core.buffer.commands import Commands
from redrive.core.buffer.partition import Partition
from redrive.core.buffer.spill import Scratch
from redrive.core.buffer.stage import Stage
from redrive.core.dispatch.dispatcher import Dispatcher
from redrive.core.model.hooks import Hooks
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Plan
from redrive.core.model.record import Fetch, PartitionId
from redrive.core.model.store import Answer, Request
from redrive.core.orders import Orders, PartitionOrder
from redrive.core.queues.job import Call, Faults, Forward
from redrive.core.queues.ready_queue import ReadyQueue
from redrive.core.routing.forwarder import Forwarder
from redrive.core.routing.intake import Intake
from redrive.core.routing.router import Router
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.ledger import Action, Entry
from redrive.core.util.timers import Timers

# `main` reads on until every handler has this many jobs queued. More would only cost memory.
_ENOUGH_QUEUED = 2000
_SCHEMA_PAUSE = 0.05


class Engine:
    def __init__(
        self,
        plan: Plan,
        hooks: Hooks,
        *,
        clock: Callable[[], float],
        rng: Random,
        observer: Observer,
        scratch: Scratch | None = None,
    ) -> None:
        levels = range(len(plan.names.stages))
        stations = {
            each.name: [ReadyQueue(each, level, plan.ordering) for level in levels]
            for each in plan.with_fallbacks
        }
        self._clock = clock
        self._observer = observer
        self._timers = timers = Timers()
        self._forwarder = Forwarder(timers, plan.dlq.rate_limit)
        self._router = router = Router(plan, hooks, stations, self._forwarder, timers, observer, rng)
        self._intake = Intake(plan, hooks, stations, router, timers, observer, clock)
        self._dispatcher = Dispatcher(plan, stations, router, timers, observer, clock, rng)
        self._partition_orders: list[PartitionOrder] = []
        self._commands = Commands()
        self._alarms: dict[Partition, float] = {}
        slots = count(1)
        self.stages = [Stage(level, plan, self._partition_orders, scratch, slots) for level in levels]
        self.desks = self._dispatcher.desks
        self._mains = [stations[policy.name][MAIN] for policy in plan.policies]

    def assigned(self, id: PartitionId, inherited: Checkpoint) -> None:
        self.stages[id.level].assign(
            id, inherited, self._commands.of(id.topic, inherited.topic_id, id.number)
        )

    def revoked(self, ids: Iterable[PartitionId], deadline: float) -> None:
        """Start nothing more for these partitions. Each gets a final commit, by `deadline` at the latest."""
        partitions = [partition for id in ids if (partition := self.stages[id.level].partitions.get(id))]
        for partition in partitions:
            self.stages[partition.id.level].release(partition, deadline)
            self._alarms.pop(partition, None)
        self._timers.cancel(set(partitions))
        self._dispatcher.withdraw()

    def fetched(self, fetch: Fetch) -> None:
        if partition := self.stages[fetch.partition.level].receive(fetch, self._clock()):
            self._admit(partition)

    def commanded(self, entry: Entry) -> None:
        self._commands.add(entry)
        for stage in self.stages[1:]:
            partition = stage.partitions.get(PartitionId(stage.level, entry.topic, entry.partition))
            if partition and not partition.leaving:
                self._obey(partition, entry.action)

    def answered(self, requests: list[Request], answers: list[Answer]) -> None:
        """The store must serve requests in the order in which they were made."""
        self._dispatcher.answered(requests, answers)

    def called(self, call: Call, faults: Faults, seconds: float = 0.0) -> None:
        self._observer.called(call, faults, seconds)
        self._dispatcher.ended(call, faults)

    def called_late(self, call: Call, faults: Faults) -> None:
        """A call that was given up at its timeout has ended after all."""
        self._dispatcher.ended_late(call, faults)

    def forwarded(self, forward: Forward) -> None:
        self._forwarder.acknowledged(forward)
        self._observer.forwarded(forward)
        forward.job.settle()

    def refused(self, forward: Forward, cause: str, too_large: bool = False) -> None:
        self._forwarder.refused(forward, self._clock(), too_large=too_large)
        self._observer.refused(forward, cause)
        self._router.stalled(forward.job)

    def commit(self) -> None:
        """Order a commit for every partition that has moved."""
        for stage in self.stages:
            stage.commit()

    def stop(self) -> None:
        """Start no more calls. The partitions are still to be revoked."""
        self._dispatcher.stop()

    def close(self) -> list[Request]:
        """The last requests: a claim that just ran out would look like a crash."""
        self._dispatcher.leases.give_back_all()
        return self._dispatcher.leases.take(self._clock())

    def step(self) -> Orders:
        now = self._clock()
        self._timers.run(now)
        calls = self._dispatcher.start(now)
        forwards = self._forwarder.take(now)
        for stage in self.stages:
            stage.step(now)
        orders = Orders(calls, forwards, self._dispatcher.leases.take(now), self._partition_orders.copy())
        self._partition_orders.clear()
        return orders

    @property
    def next_step(self) -> float:
        """When to step again if nothing happens before."""
        return min(
            self._timers.next_at,
            self._forwarder.next_step,
            self._dispatcher.next_step,
            *(stage.next_deadline for stage in self.stages),
        )

    def wants_records(self, level: int) -> bool:
        """A level always does: any record still unread may be due first."""
        return level != MAIN or any(
            station.queued < _ENOUGH_QUEUED + station.batch_size for station in self._mains
        )

    def _obey(self, partition: Partition, action: Action) -> None:
        partition.due += partition.waiting.hurry(partition.commanded)
        for desk in self.desks.values():
            if action is Action.DEAD_LETTER:
                self._intake.recall(desk.stations[partition.id.level], partition)
            elif breaker := desk.breakers.get(partition.id.level):
                breaker.probe_now()
        self._admit(partition)

    def _admit(self, partition: Partition) -> None:
        # Work that is done before the inherited checkpoint has been read to its end cannot be committed.
        if not (partition.progress.caught_up or partition.paused):
            return
        now, has_room = self._clock(), partial(self.stages[partition.id.level].has_room, partition)
        partition.due += partition.waiting.collect(now, has_room, partition.commanded)
        if partition.due:
            self._intake.admit(partition)
        alarm = min(partition.waiting.next_time(now), now + _SCHEMA_PAUSE if partition.due else math.inf)
        if alarm < self._alarms.get(partition, math.inf):
            self._alarms[partition] = alarm
            self._timers.at(alarm, partition, self._ring, (partition, alarm))

    def _ring(self, alarm: tuple[Partition, float]) -> None:
        partition, time = alarm
        # Not judged by the clock: if that had just been set back, the partition would never wake again.
        if self._alarms.get(partition) == time:
            del self._alarms[partition]
            self._admit(partition)
