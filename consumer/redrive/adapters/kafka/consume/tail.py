"""Follows partitions without joining a group, and reads each record only once."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass

from redrive.adapters.kafka.admin.cluster import Cluster, OffsetRange, PartitionRef, Topic
from redrive.adapters.kafka.consume.records import to_record
from redrive.adapters.kafka.consume.scan import Convert, Cursor, RangeReader
from redrive.core.model.record import Record


@dataclass(slots=True)
class Position(Cursor):
    """Where a tail is in a partition. It has yielded every record from `first` up to `next`."""

    first: int
    topic_id: str


class Tail:
    """Remembers its position in each partition, and keeps no record. Only one thread may use it at a time.

    Call `follow` to say what is wanted, and then `read` to get the part of it that is new.
    """

    def __init__(self, group: str, convert: Convert = to_record) -> None:
        self.positions: dict[PartitionRef, Position] = {}
        """`follow` replaces the dict and its values, so putting an older dict back undoes a read."""
        self._reader = RangeReader(group, convert)

    @property
    def unread(self) -> int:
        """The number of offsets that `read` has yet to pass."""
        return sum(max(each.end - each.next, 0) for each in self.positions.values())

    def follow(
        self,
        cluster: Cluster,
        topics: Mapping[str, Topic],
        offset_ranges: Mapping[PartitionRef, OffsetRange] | None = None,
    ) -> set[PartitionRef]:
        """Choose the partitions and their offsets. The default is all that `topics` hold now.

        Returns the partitions whose earlier records the caller must forget. Such a partition is not wanted
        any more, or it is read from its range's start again: its topic has a new id, its log was truncated,
        or its range starts lower than last time.
        """
        if offset_ranges is None:
            refs = [ref for topic in topics.values() for ref in topic.refs]
            offset_ranges = cluster.offset_ranges(refs, committed=True)
        kept = {
            ref: old.next
            for ref, old in self.positions.items()
            if ref in offset_ranges
            and old.topic_id == topics[ref[0]].id
            and old.first <= offset_ranges[ref].first
        }
        # A given end may merely be older than the position, so only Kafka can say that a log is shorter.
        doubted = cluster.offset_ranges(
            ref for ref, offset in kept.items() if offset_ranges[ref].end < offset
        )
        kept = {
            ref: offset for ref, offset in kept.items() if ref not in doubted or offset <= doubted[ref].end
        }
        if obsolete := self.positions.keys() - kept.keys():
            self.close()  # The consumer remembers topic ids and leader epochs too.
        self.positions = {
            ref: Position(max(first, kept.get(ref, first)), end, first, topics[ref[0]].id)
            for ref, (first, end) in offset_ranges.items()
        }
        return obsolete

    def read(self, cluster: Cluster) -> Generator[Record, None, None]:
        """Yield the unread records, as `RangeReader.read` does. If there are none, Kafka is not asked."""
        return self._reader.read(cluster.clients, self.positions)

    def close(self) -> None:
        """Close the consumer. The positions stay, and the next `read` that needs a consumer creates one."""
        self._reader.close()
