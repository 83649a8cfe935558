"""Moves held records on before Kafka's retention deletes them."""

import math
from collections.abc import Iterable, Mapping, Sequence

from redrive.core.buffer.partition import Partition
from redrive.core.model.errors import Category
from redrive.core.model.failure import Fault
from redrive.core.model.ladder import Reason
from redrive.core.model.plan import MAIN, Plan
from redrive.core.model.snapshot import Hold
from redrive.core.queues.job import Job
from redrive.core.queues.ready_queue import ReadyQueue, ReadyQueues
from redrive.core.routing.mover import Mover
from redrive.core.routing.router import Router
from redrive.core.stored.header_block import HeaderBlock

_MOVE_AT = 0.75
# The seconds between two checks, while records are being moved on and otherwise.
_OFTEN, _SELDOM = 0.05, 1.0
_NOT_CALLED = Fault(
    Category.TRANSIENT, "NotCalled", "The message was held until Kafka was about to delete it."
)


class Expiry:
    """Finds the records that a breaker, a pause or a blocked key holds at three quarters of their retention.

    They go from a source topic to the waiting topic. They go to the DLQ from any other stage, and also if the
    waiting topic cannot take them. `retentions` has each topic's retention in seconds.
    """

    def __init__(self, plan: Plan, queues: ReadyQueues, router: Router, mover: Mover) -> None:
        self.retentions: Mapping[str, float] = plan.topic_retentions
        self._has_waiting_topic = plan.names.waiting is not None
        self._queues = queues
        self._router = router
        self._mover = mover
        self._check_at = -math.inf

    @property
    def next_step(self) -> float:
        """When to call `step`."""
        return self._check_at if self.retentions else math.inf

    def step(self, partitions: Iterable[Partition], holds: Sequence[Hold], now: float) -> None:
        """Move on the held records that are too old."""
        moved = 0
        for partition in partitions:
            cutoff = (now - _MOVE_AT * self.retentions.get(partition.id.topic, math.inf)) * 1000
            if (
                cutoff < 0
                or partition.is_revoked
                or (partition.tracker.oldest_timestamp or math.inf) > cutoff
            ):
                continue
            held = {hold.handler for hold in holds if hold.level == partition.level}
            for handler, queues in self._queues.items():
                queue = queues[partition.level]
                if partition.is_capped or handler in held:
                    move = self._from_main if queue.level == MAIN else self._from_stage
                    moved += move(partition, queue, cutoff, now)
                elif queue.level != MAIN:  # `main` moves a held tenant's records within seconds.
                    moved += self._from_stage(partition, queue, cutoff, now, is_held=False)
            moved += self._from_blocked_keys(partition, cutoff, now)
        self._check_at = now + (_OFTEN if moved else _SELDOM)

    def _from_main(self, partition: Partition, queue: ReadyQueue, cutoff: float, now: float) -> int:
        """Kafka deletes a partition from its start, so the search ends at the first young record."""
        if queue.policy.fallback_for:
            return 0
        if partition.is_capped or not self._has_waiting_topic:
            return self._from_stage(partition, queue, cutoff, now)
        moved = 0
        while job := queue.take_oldest(partition):
            if not 0 < job.record.timestamp <= cutoff:
                queue.put_back(job)
                break
            self._mover.move(job, queue.policy.name)
            moved += 1
        return moved

    def _from_stage(
        self, partition: Partition, queue: ReadyQueue, cutoff: float, now: float, *, is_held: bool = True
    ) -> int:
        extract = queue.extract if is_held else queue.extract_held
        jobs = extract(partition, lambda job: 0 < job.record.timestamp <= cutoff)
        for job in jobs:
            self._router.dead_letter_uncalled(job, queue.policy.name, Reason.RETENTION, _NOT_CALLED, now)
        return len(jobs)

    def _from_blocked_keys(self, partition: Partition, cutoff: float, now: float) -> int:
        jobs = self._mover.take_capped(partition, cutoff)
        for record in partition.take_expired(cutoff):
            envelope = HeaderBlock(record).envelope()
            jobs.append((Job(partition, record, envelope=envelope), envelope.handler))
        for job, handler in jobs:
            self._router.dead_letter_uncalled(job, handler, Reason.RETENTION, _NOT_CALLED, now)
        return len(jobs)
