"""One consumer's partitions: their buffer, their commits and their handover."""

import math

from redrive.core.block import Block
from redrive.core.checkpoint import Checkpoint
from redrive.core.commands import forget_below, naming
from redrive.core.ledger import Entry
from redrive.core.orders import Commit, PartitionOrder, Pause, Resume
from redrive.core.partition import Partition
from redrive.core.plan import MAIN, Ordering, Plan
from redrive.core.record import Fetch, PartitionId, Record

# A pause throws away what the client has prefetched, so a partition is not resumed for every free place.
_RESUME_BELOW = 0.8


class Stage:
    def __init__(self, level: int, plan: Plan, orders: list[PartitionOrder]) -> None:
        self.level = level
        self.partitions: dict[PartitionId, Partition] = {}
        self._plan = plan
        self._orders = orders
        self._paused: list[Partition] = []
        self._deadlines: dict[Partition, float] = {}

    @property
    def next_deadline(self) -> float:
        return min(self._deadlines.values(), default=math.inf)

    @property
    def saturation(self) -> float:
        records, size = self._share()
        used = (each.progress for each in self.partitions.values())
        return min(max((max(each.count / records, each.bytes / size) for each in used), default=0), 1)

    def assign(self, id: PartitionId, inherited: Checkpoint, commands: list[Entry]) -> None:
        keyed = self.level == MAIN and self._plan.ordering is not Ordering.NONE
        self.partitions[id] = Partition(id, inherited, commands, keyed=keyed)

    def receive(self, fetch: Fetch) -> Partition | None:
        """Take in what fits the partition's share of the buffer. The rest is fetched again later."""
        partition = self.partitions.get(fetch.partition)
        # A fetch that was on its way during a pause or a handover would leave a gap.
        if partition is None or partition.paused or partition.leaving:
            return None
        progress = partition.progress
        if fetch.start != progress.position:
            return None
        most_records, most_bytes = self._share()
        for record in fetch.records:
            if len(progress.unfinished) >= most_records or progress.bytes >= most_bytes:
                self._pause(partition)
                return partition
            if self.level != MAIN:
                self._receive_retry(partition, record)
            elif progress.read(record):
                partition.due.append(record)
        progress.position = fetch.end
        return partition

    def release(self, partition: Partition, deadline: float) -> None:
        """Let go of a partition once its calls and forwards have ended, or at the deadline."""
        partition.leaving = True
        self._deadlines[partition] = min(deadline, self._deadlines.get(partition, deadline))

    def step(self, now: float) -> None:
        if self._paused:
            self._resume()
        if self._deadlines:
            self._hand_over(now)

    def commit(self) -> None:
        for partition in self.partitions.values():
            checkpoint = partition.progress.checkpoint()
            if checkpoint != partition.committed:
                partition.committed = checkpoint
                forget_below(partition.commands, checkpoint.offset)
                self._orders.append(Commit(partition.id, checkpoint))

    def _receive_retry(self, partition: Partition, record: Record) -> None:
        block = Block(record)
        if block.group and block.group != self._plan.names.group:
            return
        record.due = block.due
        if not partition.progress.read(record):
            return
        if partition.commands and naming(partition.commands, record.offset):
            partition.due.append(record)
        else:
            partition.wait(record)

    def _share(self) -> tuple[float, float]:
        count = len(self.partitions) or 1
        return self._plan.buffer_records / count, self._plan.buffer_bytes / count

    def _pause(self, partition: Partition) -> None:
        partition.paused = True
        self._paused.append(partition)
        self._orders.append(Pause(partition.id))

    def _resume(self) -> None:
        records, size = (limit * _RESUME_BELOW for limit in self._share())
        for partition in list(self._paused):
            progress = partition.progress
            if partition.leaving:
                self._paused.remove(partition)
            elif len(progress.unfinished) <= records and progress.bytes <= size:
                self._paused.remove(partition)
                partition.paused = False
                self._orders.append(Resume(partition.id, progress.position))

    def _hand_over(self, now: float) -> None:
        for partition, deadline in list(self._deadlines.items()):
            if not partition.busy or now >= deadline:
                self._orders.append(Commit(partition.id, partition.progress.checkpoint(), final=True))
                partition.gone = True
                del self._deadlines[partition], self.partitions[partition.id]
