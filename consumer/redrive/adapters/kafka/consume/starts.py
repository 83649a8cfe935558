"""Finds where a group stands on its partitions."""

from collections.abc import Iterable
from typing import NamedTuple

from redrive.adapters.kafka.admin.cluster import Cluster, OffsetRange, PartitionRef
from redrive.core.stored.checkpoint import Checkpoint, inherit


class Start(NamedTuple):
    checkpoint: Checkpoint
    offset_range: OffsetRange
    gap: int
    """Offsets that were deleted before the group had finished them."""


def find_starts(
    cluster: Cluster, group: str, refs: Iterable[PartitionRef], *, latest: bool = False
) -> dict[PartitionRef, Start]:
    """A group without a commit starts at the beginning, unless `latest`. Deleted topics are left out."""
    wanted = list(refs)
    topics = cluster.topics(topic for topic, _ in wanted)
    wanted = [
        (topic, number) for topic, number in wanted if topic in topics and number < topics[topic].partitions
    ]
    # Commits first: read after the spans, a fresh commit could seem to reach past the log's end.
    commits = cluster.commits(group, wanted)
    starts = {}
    for ref, offset_range in cluster.offset_ranges(wanted).items():
        topic_id = topics[ref[0]].id
        offset, metadata = commits.get(ref, (offset_range.end if latest else offset_range.first, None))
        checkpoint = inherit(
            offset, metadata, topic_id=topic_id, first=offset_range.first, end=offset_range.end
        )
        gap = max(offset_range.first - checkpoint.offset, 0)
        starts[ref] = Start(checkpoint.moved_to(offset_range.first) if gap else checkpoint, offset_range, gap)
    return starts
