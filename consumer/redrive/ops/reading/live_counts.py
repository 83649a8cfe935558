"""Counts the pending dead letters for the status command and the metrics, and reads each of them once."""

from functools import partial

from redrive.adapters.kafka.consume.records import without_payload
from redrive.adapters.kafka.consume.tail import Tail
from redrive.core.model.dead_letter import Status
from redrive.core.model.record import Record
from redrive.core.stored.header_block import HeaderBlock
from redrive.ops.base.context import OpsContext
from redrive.ops.base.topic_index import TopicIndex
from redrive.ops.reading.snapshot import DlqSnapshot


class LiveCounts:
    """Holds the time of each dead letter, from each partition's first pending one on."""

    def __init__(self, context: OpsContext) -> None:
        self._context = context
        self._snapshot: DlqSnapshot | None = None
        self._index = TopicIndex[None](Tail(context.names.group, without_payload), 1)

    def update(self) -> bool:
        """Read the new dead letters and ledger entries, and return whether anything has changed."""
        context = self._context
        snapshot = self._snapshot = DlqSnapshot(context, self._snapshot)
        on_progress = partial(context.progress, "Reading dead letters")
        self._index.update(
            context.cluster, snapshot.topics, snapshot.pending_ranges(), self._time, on_progress
        )
        return snapshot.changed

    def pending(self, topic: str | None = None) -> tuple[int, int | None]:
        """Return how many are pending in one DLQ or in all, and when the oldest failed (in milliseconds)."""
        count, oldest = 0, []
        for ref, _, columns in self._index.groups():
            if self._snapshot and topic in (None, ref[0]):
                status = self._snapshot.marks[ref].status
                times = [at for offset, at in zip(*columns, strict=True) if status(offset) is Status.PENDING]
                count += len(times)
                oldest += [min(times)] if times else []
        return count, min(oldest, default=None)

    def _time(self, record: Record) -> tuple[None, list[int]] | None:
        block = HeaderBlock(record)
        return (None, [block.failed_at]) if block.group == self._context.names.group else None
