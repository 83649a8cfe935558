"""The partitions that one stage owns: their back-pressure, their commits and their handover."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from redrive.core.buffer.commands import PartitionCommands
from redrive.core.buffer.offset_tracker import OffsetTracker
from redrive.core.buffer.partition import Partition
from redrive.core.buffer.partition_effects import Commit, PartitionEffect, Reload, StartFetching, StopFetching
from redrive.core.buffer.share import BufferShare
from redrive.core.buffer.spill import Scratch, Spill
from redrive.core.model.plan import MAIN, Ordering, Plan
from redrive.core.model.record import Fetch, PartitionId
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.partition_status import PartitionStatus


class _Handover(NamedTuple):
    cancel_at: float
    """When to cancel the calls that are still running. It is infinite if they are not to be cancelled."""
    deadline: float


class Stage:
    """Keeps the partitions of one Kafka consumer, and passes the effects for that consumer to `emit`."""

    def __init__(
        self,
        level: int,
        plan: Plan,
        emit: Callable[[PartitionEffect], None],
        scratch: Scratch | None,
        slots: Iterator[int],
    ) -> None:
        self._group = plan.names.group
        self._keyed = level == MAIN and plan.ordering is not Ordering.NONE
        self._fans_out = len(plan.policies) > 1 or bool(plan.policies[0].when)
        self._emit = emit
        self._scratch = scratch
        self._slots = slots
        self._share = BufferShare(plan.buffer_records, plan.buffer_bytes)
        self._partitions: dict[PartitionId, Partition] = {}
        # Stopped partitions whose use of the buffer has fallen since the last step, in order.
        self._shrunk: dict[Partition, None] = {}
        # Stopped partitions that have room, but must borrow more for their next record, in order.
        self._borrowing: dict[Partition, None] = {}
        self._handovers: dict[Partition, _Handover] = {}

    @property
    def partitions(self) -> Iterable[Partition]:
        """The partitions that the stage owns, including those that it is handing over."""
        return self._partitions.values()

    @property
    def next_deadline(self) -> float:
        """When a handover next needs attention."""
        return min(map(min, self._handovers.values()), default=math.inf)

    def get(self, id: PartitionId) -> Partition | None:
        """The partition with this id, if the stage owns it."""
        return self._partitions.get(id)

    def assign(self, id: PartitionId, inherited: Checkpoint, commands: PartitionCommands) -> None:
        """Take over a partition, from the checkpoint that its previous owner committed."""
        tracker = OffsetTracker(inherited, keyed=self._keyed)
        spill = Spill(self._scratch, self._slots, tracker, on_loss=lambda: self._emit(Reload(id)))
        if self._fans_out:
            tracker.allow_overtaking()
        self._partitions[id] = Partition(id, self._group, tracker, spill, self._share, commands)
        self._divide_buffer()

    def receive(self, fetch: Fetch, now: float) -> Partition | None:
        """Give fetched records to their partition, and return it. Returns `None` if they are ignored."""
        partition = self._partitions.get(fetch.partition)
        if partition is None or partition.is_revoked or not partition.is_fetching:
            return None
        # A fetch that was already on its way when fetching stopped would leave a gap.
        position = partition.tracker.position
        if fetch.start != position:
            if not fetch.start < position < fetch.end:
                return None
            # Records that were on their way have been taken in, and the consumer has then gone back to them.
            unread = [record for record in fetch.records if record.offset >= position]
            fetch = Fetch(fetch.partition, position, fetch.end, unread)
        partition.receive(fetch, now)
        if not partition.is_fetching:
            self._watch_for_room(partition)
            self._emit(StopFetching(partition.id))
        return partition

    def revoke(self, partition: Partition, cancel_at: float, deadline: float) -> None:
        """Let go of a partition once its calls and forwards have ended, or at the deadline."""
        partition.revoke()
        earlier = self._handovers.get(partition, _Handover(cancel_at, deadline))
        self._handovers[partition] = _Handover(
            min(cancel_at, earlier.cancel_at), min(deadline, earlier.deadline)
        )

    def step(self, now: float, cancel_calls: Callable[[Partition], None]) -> None:
        """Start fetching the partitions that have room again, and move the handovers on."""
        if self._shrunk or self._borrowing:
            self._restart_fetching()
        if self._handovers:
            self._hand_over(now, cancel_calls)

    def commit(self, reports: Mapping[Partition, PartitionStatus]) -> None:
        """Emit a commit for every partition whose checkpoint or report has changed."""
        for partition in self._partitions.values():
            if commit := partition.next_commit(reports.get(partition)):
                self._emit(commit)

    def _divide_buffer(self) -> None:
        self._share.divide_among(len(self._partitions))
        self._borrowing.clear()
        for partition in self._partitions.values():
            if not partition.is_fetching:
                self._watch_for_room(partition)

    def _watch_for_room(self, partition: Partition) -> None:
        self._shrunk[partition] = None
        partition.tracker.notify_on_shrink(partial(self._shrunk.setdefault, partition))

    def _restart_fetching(self) -> None:
        for partition in self._shrunk:
            if partition.can_refill and partition.must_borrow:
                self._borrowing[partition] = None
            elif partition.can_refill:
                self._start_fetching(partition)  # It does not queue behind those that need a loan.
        self._shrunk.clear()
        while self._borrowing and self._start_fetching(next(iter(self._borrowing))):
            pass

    def _start_fetching(self, partition: Partition) -> bool:
        """Returns False if the partition must go on waiting for a loan."""
        if not partition.is_revoked:
            if not partition.restart_fetching():
                return False
            self._emit(StartFetching(partition.id, partition.tracker.position))
        partition.tracker.notify_on_shrink(None)
        self._borrowing.pop(partition, None)
        return True

    def _hand_over(self, now: float, cancel_calls: Callable[[Partition], None]) -> None:
        for partition, handover in list(self._handovers.items()):
            if now >= handover.cancel_at:
                cancel_calls(partition)
                self._handovers[partition] = handover._replace(cancel_at=math.inf)
            if not partition.in_flight or now >= handover.deadline:
                self._emit(Commit(partition.id, partition.close(), final=True))
                del self._handovers[partition], self._partitions[partition.id]
                self._divide_buffer()
