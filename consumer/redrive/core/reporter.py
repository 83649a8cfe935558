"""Describes the engine's partitions for operators: what holds them, and how fast they are finished."""

from collections import Counter, deque
from collections.abc import Sequence

from msgspec.structs import replace

from redrive.core.buffer.partition import Partition
from redrive.core.model.plan import MAIN, Plan
from redrive.core.model.snapshot import Hold
from redrive.core.queues.ready_queue import ReadyQueues
from redrive.core.stored.partition_status import PartitionStatus

# A rate is measured over this many commits, which come about a second apart.
_SAMPLES = 10
_EMPTY = PartitionStatus()


class Reporter:
    """Makes the status that each partition's commit carries. `replica` names this process in them."""

    def __init__(self, plan: Plan, queues: ReadyQueues, replica: str) -> None:
        self._handlers = len(plan.policies)
        self._queues = queues
        self._replica = replica
        self._samples: dict[Partition, deque[tuple[float, int]]] = {}

    def held(self, partitions: Sequence[Partition], holds: Sequence[Hold]) -> set[Partition]:
        """The partitions that more replicas would not help.

        Either every handler is held on their stage, or held jobs take half of their place in the buffer.
        """
        handlers, jobs = Counter(hold.level for hold in holds), Counter[Partition]()
        for hold in holds:
            jobs += self._queues[hold.handler][hold.level].count_by_partition()
        return {
            each
            for each in partitions
            if handlers[each.id.level] == self._handlers or 2 * jobs[each] >= each.tracker.count > 0
        }

    def statuses(
        self,
        partitions: Sequence[Partition],
        holds: Sequence[Hold],
        directive: int,
        traffic: PartitionStatus,
        now: float,
    ) -> dict[Partition, PartitionStatus]:
        """A status for each partition that has anything to tell. Call this once for each commit.

        Those of `main` also get the fields of `traffic`.
        """
        self._samples = {each: self._samples.get(each) or deque(maxlen=_SAMPLES + 1) for each in partitions}
        held, statuses = self.held(partitions, holds), {}
        for each in partitions:
            status = replace(
                traffic if each.id.level == MAIN else _EMPTY,
                directive=directive,
                rate=self._rate(each, now),
                held=each in held,
                holds={hold.handler: hold.cause.value for hold in holds if hold.level == each.id.level},
            )
            if status != _EMPTY:
                statuses[each] = replace(status, replica=self._replica)
        return statuses

    def _rate(self, partition: Partition, now: float) -> float:
        tracker, samples = partition.tracker, self._samples[partition]
        finished = tracker.position - tracker.count - partition.spill.count
        if not tracker.caught_up:
            return 0  # What the previous owner finished is not this process's work.
        samples.append((now, finished))
        then, finished_then = samples[0]
        # With only two digits, a steady rate gives the same status again, which needs no commit.
        return float(f"{max(finished - finished_then, 0) / (now - then):.2g}") if now > then else 0
