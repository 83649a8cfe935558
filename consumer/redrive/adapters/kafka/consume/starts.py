"""Finds the position from which a group resumes each partition."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from redrive.adapters.kafka.admin.cluster import Cluster, OffsetRange, PartitionRef
from redrive.core.stored.checkpoint import Checkpoint, inherit, initial_partitions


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

    A partition without a commit starts at its beginning. If `latest` is true it starts at its end,
    unless it was added to the topic after the group had started.
    """
    wanted = list(refs)
    topics = cluster.topics(topic for topic, _ in wanted)
    wanted = [
        (topic, number) for topic, number in wanted if topic in topics and number < topics[topic].partitions
    ]
    # Commits are read before the offset ranges. In the other order, a new commit could appear to be past the
    # end of the log.
    commits = cluster.commits(
        group, [ref for topic in topics.values() for ref in topic.refs] if latest else wanted
    )
    initial = {
        name: initial_partitions((commits[ref][1] for ref in topic.refs if ref in commits), topic.partitions)
        if latest
        else 0
        for name, topic in topics.items()
    }
    starts = {}
    for ref, offset_range in cluster.offset_ranges(wanted).items():
        name, number = ref
        uncommitted = offset_range.end if number < initial[name] else offset_range.first
        offset, metadata = commits.get(ref, (uncommitted, None))
        checkpoint = inherit(
            offset, metadata, topic_id=topics[name].id, first=offset_range.first, end=offset_range.end
        )
        checkpoint = replace(checkpoint, initial_partitions=initial[name])
        gap = max(offset_range.first - checkpoint.offset, 0)
        starts[ref] = Start(checkpoint.moved_to(offset_range.first) if gap else checkpoint, offset_range, gap)
    return starts
