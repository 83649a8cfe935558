"""One consumer's partitions: their buffer, their commits and their handover."""

import math
from collections.abc import Iterator

from redrive.core.buffer.commands import forget_below
from redrive.core.buffer.partition import Partition
from redrive.core.buffer.progress import Progress
from redrive.core.buffer.spill import Scratch, Spill
from redrive.core.model.plan import MAIN, Ordering, Plan
from redrive.core.model.record import Fetch, PartitionId, Record
from redrive.core.orders import Commit, PartitionOrder, Reload, StartFetching, StopFetching
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.stored.ledger import Entry

# A pause throws away what the client has prefetched, so a partition is not resumed for every free place.
_RESUME_BELOW = 0.8


class Stage:
    def __init__(
        self,
        level: int,
        plan: Plan,
        orders: list[PartitionOrder],
        scratch: Scratch | None,
        slots: Iterator[int],
    ) -> None:
        self.level = level
        self.partitions: dict[PartitionId, Partition] = {}
        self._plan = plan
        self._orders = orders
        self._scratch = scratch
        self._slots = slots
        self._paused: list[Partition] = []
        self._deadlines: dict[Partition, float] = {}

    @property
    def next_deadline(self) -> float:
        return min(self._deadlines.values(), default=math.inf)

    @property
    def saturation(self) -> float:
        records, size = self._share()
        used = (each.progress for each in self.partitions.values())
        return min(
            max((max(len(each.unfinished) / records, each.bytes / size) for each in used), default=0), 1
        )

    def assign(self, id: PartitionId, inherited: Checkpoint, commands: list[Entry]) -> None:
        keyed = self.level == MAIN and self._plan.ordering is not Ordering.NONE
        progress = Progress(inherited, keyed=keyed)
        stow = Spill(self._scratch, self._slots, progress, lost=lambda: self._orders.append(Reload(id)))
        self.partitions[id] = Partition(id, progress, stow, commands)

    def has_room(self, partition: Partition, fraction: float = 1.0) -> bool:
        """Whether it uses less than that fraction of its share."""
        records, size = self._share()
        return (
            len(partition.progress.unfinished) < records * fraction
            and partition.progress.bytes < size * fraction
        )

    def receive(self, fetch: Fetch, now: float) -> Partition | None:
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
                self._make_room(partition, now)
                if not self.has_room(partition, _RESUME_BELOW):
                    self._pause(partition)
                    return partition
            if self.level != MAIN:
                self._receive_retry(partition, record)
            elif progress.read(record):
                partition.due.append(record)
        progress.position = fetch.end
        partition.waiting.arrange(now)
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
        block = HeaderBlock(record)
        if block.group not in ("", self._plan.names.group):
            return
        record.due = block.due
        if not partition.progress.read(record):
            return
        block.pack()
        if partition.commands and partition.commanded(record.offset):
            partition.due.append(record)
        else:
            partition.waiting.add(record)

    def _make_room(self, partition: Partition, now: float) -> None:
        partition.waiting.arrange(now)
        for make_room in partition.room_makers:
            make_room()

    def _share(self) -> tuple[float, float]:
        count = len(self.partitions) or 1
        return self._plan.buffer_records / count, self._plan.buffer_bytes / count

    def _pause(self, partition: Partition) -> None:
        partition.paused = True
        self._paused.append(partition)
        self._orders.append(StopFetching(partition.id))

    def _resume(self) -> None:
        for partition in list(self._paused):
            if partition.leaving:
                self._paused.remove(partition)
            elif self.has_room(partition, _RESUME_BELOW):
                self._paused.remove(partition)
                partition.paused = False
                self._orders.append(StartFetching(partition.id, partition.progress.position))

    def _hand_over(self, now: float) -> None:
        for partition, deadline in list(self._deadlines.items()):
            if not partition.busy or now >= deadline:
                self._orders.append(Commit(partition.id, partition.progress.checkpoint(), final=True))
                partition.gone = True
                partition.stow.close()
                del self._deadlines[partition], self.partitions[partition.id]
