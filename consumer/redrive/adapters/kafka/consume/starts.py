"""Finds where a group stands on its partitions."""

from collections.abc import Iterable
from typing import NamedTuple

from redrive.adapters.kafka.admin.cluster import Cluster, Place, Span
from redrive.core.stored.checkpoint import Checkpoint, inherit


class Start(NamedTuple):
    checkpoint: Checkpoint
    span: Span
    gap: int
    """Offsets that were deleted before the group had finished them."""


def find_starts(
    cluster: Cluster, group: str, places: Iterable[Place], *, latest: bool = False
) -> dict[Place, Start]:
    """A group without a commit starts at the beginning, unless `latest`. Deleted topics are left out."""
    wanted = list(places)
    topics = cluster.topics(topic for topic, _ in wanted)
    wanted = [
        (topic, number) for topic, number in wanted if topic in topics and number < topics[topic].partitions
    ]
    # Commits first: read after the spans, a fresh commit could seem to reach past the log's end.
    commits = cluster.commits(group, wanted)
    starts = {}
    for place, span in cluster.spans(wanted).items():
        log = topics[place[0]].id
        offset, metadata = commits.get(place, (span.end if latest else span.first, None))
        checkpoint = inherit(offset, metadata, log=log, first=span.first, end=span.end)
        gap = max(span.first - checkpoint.offset, 0)
        starts[place] = Start(checkpoint.moved_to(span.first) if gap else checkpoint, span, gap)
    return starts
