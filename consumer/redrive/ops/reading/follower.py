"""Counts the records of one replay that are still on the ladder, and reads each record only once."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef
from redrive.adapters.kafka.consume.scan import fetch_records, scan
from redrive.adapters.kafka.consume.starts import Start, find_starts
from redrive.core.buffer.checkpoint_reader import CheckpointReader
from redrive.core.model.record import Record
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.header_block import HeaderBlock
from redrive.ops.base.context import OpsContext


@dataclass
class _Partition:
    """What is known of one partition of a level. Its records hold only a key and a due time."""

    next_offset: int = 0
    unfinished: list[Record] = field(default_factory=list)
    """The replay's records that no checkpoint has shown as finished, in offset order."""
    open_records: dict[int, Record | None] = field(default_factory=dict)
    """The records that a keyed checkpoint lists as open. A deleted one is `None`."""


class LadderFollower:
    """Follows the records whose `redrive-replayed-at` header is `replayed_at`.

    Create it before the replay sends anything, because it skips what the levels already hold.
    """

    def __init__(self, context: OpsContext, replayed_at: int) -> None:
        self.replayed_at = replayed_at
        self._context = context
        self._levels = range(1, len(context.names.stages))
        topics = context.cluster.topics(
            name for level in self._levels for name in context.names.topics(level)
        )
        held = context.cluster.offset_ranges(ref for topic in topics.values() for ref in topic.refs)
        # The key has the topic's id, because a recreated topic uses its offsets again.
        self._partitions = {(topics[ref[0]].id, ref): _Partition(end) for ref, (_, end) in held.items()}

    def remaining(self, heartbeat: Callable[[], None]) -> int:
        """Return how many records are unfinished. `heartbeat` is called often while Kafka is read.

        Levels are read in ascending order, so a record that moves up may be counted twice, but is not missed.
        """
        return sum(self._remaining_on(level, heartbeat) for level in self._levels)

    def _remaining_on(self, level: int, heartbeat: Callable[[], None]) -> int:
        cluster, names = self._context.cluster, self._context.names
        heartbeat()
        topics = cluster.topics(names.topics(level))
        refs = [ref for topic in topics.values() for ref in topic.refs]
        starts = find_starts(cluster, names.stage_group(level), refs)
        partitions = {
            ref: self._partitions.setdefault((topics[ref[0]].id, ref), _Partition()) for ref in starts
        }
        self._read_new(starts, partitions, heartbeat)
        for ref, partition in partitions.items():
            self._drop_finished(ref, partition, starts[ref].checkpoint)
        return sum(len(partition.unfinished) for partition in partitions.values())

    def _read_new(
        self,
        starts: dict[PartitionRef, Start],
        partitions: dict[PartitionRef, _Partition],
        heartbeat: Callable[[], None],
    ) -> None:
        group = self._context.names.group
        new = {
            ref: OffsetRange(
                max(start.checkpoint.offset, partitions[ref].next_offset), start.offset_range.end
            )
            for ref, start in starts.items()
        }
        with closing(scan(self._context.cluster.clients, group, new)) as records:
            for record in records:
                heartbeat()
                block, partition = HeaderBlock(record), partitions[record.topic, record.partition]
                partition.next_offset = record.offset + 1
                if block.group == group and block.envelope().replayed_at == self.replayed_at:
                    partition.unfinished.append(_without_content(record, block.due))

    def _drop_finished(self, ref: PartitionRef, partition: _Partition, checkpoint: Checkpoint) -> None:
        own = [record for record in partition.unfinished if record.offset >= checkpoint.offset]
        covered = {record.offset: record for record in own if record.offset < checkpoint.end}
        if covered and checkpoint.keyed:
            # An open record keeps the later ones of its key open, even if it is not part of this replay.
            covered |= self._open_records(ref, partition, checkpoint)
        reader = CheckpointReader(checkpoint)
        finished = {offset for offset in sorted(covered) if reader.is_finished(covered[offset])}
        partition.unfinished = [record for record in own if record.offset not in finished]

    def _open_records(
        self, ref: PartitionRef, partition: _Partition, checkpoint: Checkpoint
    ) -> dict[int, Record]:
        known = partition.open_records
        unknown = [(*ref, offset) for offset in checkpoint.open if offset not in known]
        with closing(
            fetch_records(self._context.cluster.clients, self._context.names.group, unknown)
        ) as found:
            known |= {record.offset: _without_content(record, 0) for record in found}
        partition.open_records = {offset: known.get(offset) for offset in checkpoint.open}
        return {offset: record for offset, record in partition.open_records.items() if record}


def _without_content(record: Record, due: int) -> Record:
    return Record(record.topic, record.partition, record.offset, record.timestamp, record.key, None, due=due)
