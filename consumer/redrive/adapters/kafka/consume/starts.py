"""Finds the position from which a group resumes each partition."""

from collections.abc import Iterable
from typing import NamedTuple

from redrive.adapters.kafka.admin.cluster import Cluster, OffsetRange, PartitionRef
from redrive.core.stored.checkpoint import Checkpoint, inherit


class Start(NamedTuple):
    """A partition's starting checkpoint, and the range of offsets that the partition holds."""

    checkpoint: Checkpoint
    offset_range: OffsetRange
    gap: int
    """The number of offsets that Kafka deleted before the group had finished them."""


def find_starts(
    cluster: Cluster, group: str, refs: Iterable[PartitionRef], *, latest: bool = False
) -> dict[PartitionRef, Start]:
    """Return where the group resumes each partition. Partitions that do not exist are omitted.

    A partition without a commit starts at its beginning, or at its end if `latest` is true.
    """
    wanted = list(refs)
    topics = cluster.topics(topic for topic, _ in wanted)
    wanted = [
        (topic, number) for topic, number in wanted if topic in topics and number < topics[topic].partitions
    ]
    # Commits are read before the offset ranges. In the other order, a new commit could appear to be past the
    # end of the log.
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
