"""The engine, which makes every decision of a running service.

A driver reports events by calling its methods, then calls `step` and carries out the effects. The engine
is not thread-safe, so the driver must make one call at a time.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from random import Random

from msgspec.structs import replace

from redrive.core.blocking.blocked_keys import Looks
from redrive.core.blocking.look import Look
from redrive.core.buffer.commands import Commands
from redrive.core.buffer.partition import Partition
from redrive.core.buffer.partition_effects import PartitionEffect, Reload
from redrive.core.buffer.spill import Scratch
from redrive.core.buffer.stage import Stage
from redrive.core.dispatch.dispatcher import Dispatcher
from redrive.core.dispatch.publisher import Publisher
from redrive.core.dispatch.traffic import Traffic
from redrive.core.effects import Effects
from redrive.core.hooks import Hooks
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Ordering, Plan
from redrive.core.model.record import Fetch, Origin, PartitionId
from redrive.core.model.snapshot import Snapshot
from redrive.core.model.store import Answer, Request
from redrive.core.model.work import Call, Delivery, Faults, Forward, Output, Refusal, Result
from redrive.core.ready_queues import ready_queues
from redrive.core.reporter import Reporter
from redrive.core.routing.expiry import Expiry
from redrive.core.routing.forwarder import Forwarder
from redrive.core.routing.intake import Intake
from redrive.core.routing.mover import Mover
from redrive.core.routing.router import Router
from redrive.core.routing.scheduler import Scheduler
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.control import Directive
from redrive.core.stored.ledger import Action, Entry
from redrive.core.util.text import clipped
from redrive.core.util.timers import Timers

# How long a handover waits, at least, for the calls that it has cancelled.
CANCEL_GRACE = 1.0


class Engine:
    """Takes each record from its fetch to its commit. Without `scratch`, all records stay in memory."""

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
        self._timers = timers = Timers()
        replica, traffic = f"{rng.getrandbits(64):016x}", Traffic()
        queues = ready_queues(plan, hooks, traffic, timers, observer, clock, Random(replica))
        self._strict = plan.ordering is Ordering.STRICT
        self._tracks_keys = plan.tracks_keys
        self._clock = clock
        self._observer = observer
        self._forwarder = Forwarder(plan, timers)
        router = Router(plan, hooks, queues, self._forwarder, timers, observer, rng)
        self._looks = Looks(plan)
        self._mover = Mover(plan, queues, router, self._forwarder, observer, clock)
        self._expiry = Expiry(plan, queues, router, self._mover)
        self._intake = Intake(plan, hooks, queues, router, timers, observer, clock)
        self._scheduler = Scheduler(hooks, self._intake, timers, clock)
        self._publisher = Publisher(plan.buffer_bytes, timers, observer)
        self._dispatcher = Dispatcher(
            plan, queues, router, self._publisher, traffic, timers, observer, clock, replica
        )
        self._reporter = Reporter(plan, queues, replica[:8])
        self._commands = Commands()
        self._partition_effects: list[PartitionEffect] = []
        slots = count(1)
        self._stages = [
            Stage(
                level,
                plan,
                self._partition_effects.append,
                scratch,
                slots,
                self._looks,
                self._intake.tenant_of,
            )
            for level in levels
        ]

    # Events

    def assigned(self, id: PartitionId, inherited: Checkpoint) -> None:
        """A stage has been given a partition. `inherited` is what its previous owner committed."""
        commands = self._commands.for_partition(id.topic, inherited.topic_id, id.number)
        partition = self._stages[id.level].assign(id, inherited, commands, self._scheduler.wake)
        if self._tracks_keys and id.level == MAIN and inherited.topic_id:
            partition.begin_generation(inherited.topic_id, self._clock())

    def may_be_deleted(self, ids: Iterable[PartitionId]) -> None:
        """Kafka may have lost these partitions' records, so their final commits carry the unfinished ones."""
        for partition in filter(None, (self._stages[id.level].get(id) for id in ids)):
            partition.keep_unfinished()

    def revoked(self, ids: Iterable[PartitionId], deadline: float, strict_deadline: float = 0.0) -> None:
        """Start nothing more for these partitions. Each gets a final commit, by `deadline` at the latest.

        Under strict order, the next owner could overtake a call that is still running. So such a call is
        cancelled at `deadline`, and the commit waits for it for `CANCEL_GRACE` or until `strict_deadline`.
        """
        cancel_at = math.inf
        if self._strict:
            cancel_at, deadline = deadline, max(deadline + CANCEL_GRACE, strict_deadline)
        partitions = [partition for id in ids if (partition := self._stages[id.level].get(id))]
        for partition in partitions:
            self._stages[partition.level].revoke(partition, cancel_at, deadline)
        self._forget(partitions)

    def lost(self, ids: Iterable[PartitionId]) -> None:
        """Others may own these partitions already. The driver must still revoke them.

        Nothing more is written for them, because it could arrive after the work of their next owners.
        """
        partitions = [partition for id in ids if (partition := self._stages[id.level].get(id))]
        for partition in partitions:
            partition.abandon()
        self._forget(partitions)

    def may_have_lost_all(self) -> None:
        """The process has stood still for longer than a session lasts. Each partition is taken over again."""
        self.lost(ids := [each.id for each in self._partitions()])
        self._partition_effects += map(Reload, ids)

    def begin_look(self) -> None:
        """The driver begins a look after this call, and reports it with `looked`. See `next_look`."""
        self._looks.begin()
        for partition in self._partitions():
            if partition.waiting is not None:
                partition.waiting.look_began()

    def looked(self, look: Look) -> None:
        """The look has ended. A driver makes a look that has failed again, until it succeeds."""
        self._looks.end(look, now := self._clock())
        for partition in self._partitions():
            if partition.blocked and not partition.is_revoked:
                partition.blocked.looked()
                if partition.waiting is None:
                    self._mover.looked(partition)
                else:
                    partition.waiting.looked(expects_change=self._looks.expects_change(now))
                self._scheduler.release_due(partition)
        self._dispatcher.traffic.looked(look.waiting_count, is_holding=self._mover.is_holding)

    def fetched(self, fetch: Fetch) -> None:
        """A consumer has read records. Those that do not fit are asked for again with `StartFetching`."""
        if partition := self._stages[fetch.partition.level].receive(fetch, self._clock()):
            self._scheduler.release_due(partition)

    def commanded(self, entry: Entry) -> None:
        """An operator has asked for waiting retries to run now, or to be dead-lettered."""
        self._commands.add(entry)
        for level, stage in enumerate(self._stages):
            partition = stage.get(PartitionId(level, entry.topic, entry.partition))
            if partition and level != MAIN and not partition.is_revoked:
                self._carry_out(entry, partition)

    def retentions_read(self, retentions: Mapping[str, float]) -> None:
        """This is the retention that each stage's topic has now, in seconds."""
        self._expiry.retentions = retentions

    def obey(self, directive: Directive) -> None:
        """An operator has set a pause, a limit or a bypass of the breakers, or has lifted one."""
        self._dispatcher.obey(directive)

    def main_committed(self, metadata: Sequence[str | None]) -> None:
        """This is the metadata of `main`'s commits. A driver that runs no `main` reports it regularly."""
        self._dispatcher.main_committed(metadata)

    def answered(self, requests: list[Request], answers: list[Answer]) -> None:
        """The store has served these requests. It must serve them in the order in which they were made."""
        self._dispatcher.answered(requests, answers)

    def called(self, call: Call, faults: Faults, seconds: float = 0.0) -> None:
        """A call has ended or timed out. Each call must be reported exactly once."""
        self.all_called([(call, faults, seconds)])

    def all_called(self, results: list[Result]) -> None:
        """The same as `called` for each result, and quicker."""
        self._dispatcher.ended(results, self._clock())

    def forwarded(self, forward: Forward, stored_at: Origin | None = None) -> None:
        """The broker has acknowledged a forward. `stored_at` is where the copy is, if the driver knows."""
        self._forwarder.acknowledged(forward)
        self._observer.forwarded(forward, stored_at or Origin(forward.topic, -1, -1, -1))

    def refused(self, forward: Forward, cause: str, too_large: bool = False) -> None:
        """A forward has failed. Its record stays unfinished, and a later step tries again."""
        self._forwarder.refused(forward, self._clock(), too_large=too_large)
        self._observer.refused(forward, cause)

    def published(self, output: Output) -> None:
        """The broker has acknowledged a record that a handler published."""
        self._publisher.acknowledged(output)

    def output_refused(self, output: Output, cause: str, refusal: Refusal) -> None:
        """The broker has not taken a record that a handler published."""
        self._publisher.refused(output, cause, refusal, self._clock())

    def commit(self) -> None:
        """Have the next step commit every partition that has finished records, or has news."""
        now, dispatcher = self._clock(), self._dispatcher
        traffic = replace(
            dispatcher.traffic_status(), unmatched=clipped(self._intake.selectors.report(), 100)
        )
        holds, outages = dispatcher.holds(now), dispatcher.outages(now)
        statuses = self._reporter.statuses(
            self._partitions(), holds, outages, dispatcher.directive_sequence, traffic, now
        )
        for stage in self._stages:
            stage.commit(statuses)

    def stop(self) -> None:
        """Start no more calls. The driver must still revoke the partitions."""
        self._dispatcher.stop()

    def close(self, hung: Iterable[Call] = ()) -> list[Request]:
        """The last requests for the store. They give back the claims, which would otherwise count as lost.

        The claims of `hung` calls are left to expire. A message that hangs the process again and again is
        then isolated and dead-lettered, like one that crashes it.
        """
        self._dispatcher.give_back_claims(hung)
        return self._dispatcher.take_requests(self._clock())

    # Decisions

    def step(self) -> Effects:
        """Decide what to do now."""
        now = self._clock()
        self._timers.run(now)
        if now >= self._mover.next_step:
            self._mover.step(now)
        if now >= self._expiry.next_step:
            self._expiry.step(self._partitions(), self._dispatcher.holds(now), now)
        calls = self._dispatcher.start_calls(now)
        forwards = self._forwarder.take(now)
        cancel_calls = self._dispatcher.cancel_calls
        for stage in self._stages:
            stage.step(now, cancel_calls)
        requests, cancellations = self._dispatcher.take_requests(now), self._dispatcher.take_cancellations()
        outputs = self._publisher.take()
        effects = Effects(calls, forwards, outputs, requests, self._partition_effects.copy(), cancellations)
        self._partition_effects.clear()
        return effects

    @property
    def next_step(self) -> float:
        """When to step again, if no event comes first."""
        return min(
            self._timers.next_at,
            self._forwarder.next_step,
            self._mover.next_step,
            self._expiry.next_step,
            self._dispatcher.next_step,
            *(stage.next_deadline for stage in self._stages),
        )

    @property
    def next_look(self) -> float:
        """When a driver that runs `main` or the waiting stage should call `begin_look`."""
        return self._looks.next_at

    @property
    def waits_for_look(self) -> bool:
        """Whether any record waits for a key that is blocked, or for a partition's first look."""
        return (
            self._dispatcher.traffic.is_blocked
            or self._mover.is_holding
            or any(
                each.blocked and (not each.blocked.has_looked or (each.waiting and each.waiting.blocked_keys))
                for each in self._partitions()
            )
        )

    # State

    def blocked_on_main(self) -> list[tuple[str, Delivery]]:
        """The handler and delivery of each message that `main` holds because its key is blocked."""
        return [(handler, job.delivery) for handler, job in self._mover.held_jobs()]

    def running_calls(self, handler: str | None = None) -> int:
        """How many calls are under way, for one handler or for all."""
        return self._dispatcher.running_calls(handler)

    def snapshot(self) -> Snapshot:
        """The state of every partition and breaker. This takes time in proportion to the buffers."""
        now, dispatcher, partitions = self._clock(), self._dispatcher, self._partitions()
        holds, tenants = dispatcher.holds(now), self._reporter.tenants(partitions, now)
        blocked = (job for _, job in self._mover.held_jobs())
        snapshots = self._reporter.snapshots(partitions, holds, tenants, blocked, now)
        return Snapshot(now, snapshots, dispatcher.breakers(), holds, dispatcher.rate_limits(), tenants)

    def _partitions(self) -> list[Partition]:
        return [partition for stage in self._stages for partition in stage.partitions]

    def _forget(self, revoked: list[Partition]) -> None:
        for partition in revoked:
            self._scheduler.forget(partition)
        self._timers.cancel(set(revoked))
        self._mover.forget_revoked()
        self._dispatcher.forget_revoked()

    def _carry_out(self, entry: Entry, partition: Partition) -> None:
        partition.apply_commands()
        if entry.action is Action.DEAD_LETTER:
            self._intake.dead_letter_commanded(partition)
        else:
            self._dispatcher.probe_now(partition.level)
        self._scheduler.release_due(partition)
