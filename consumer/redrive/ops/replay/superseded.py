"""Finds the dead letters that have a newer record of their key in the source topic."""

from collections import defaultdict
from contextlib import closing
from itertools import islice

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef
from redrive.adapters.kafka.consume.scan import scan
from redrive.ops.base.context import OpsContext
from redrive.ops.changes.spool import Spool

_STEP = "Looking for newer records of the same keys (`redrive dlq replay --no-check-superseded` skips this)"
_CHUNK = 20_000


def find_superseded(context: OpsContext, spool: Spool) -> dict[PartitionRef, set[int]]:
    """Return the offsets of such dead letters in each DLQ partition. Only each origin's partition is read."""
    oldest = spool.oldest_keyed_origins()
    topics = context.cluster.topics(topic for topic, _ in oldest if topic in context.names.sources)
    refs = [ref for topic in topics.values() for ref in topic.refs if ref in oldest]
    offset_ranges = {
        ref: OffsetRange(max(first, oldest[ref] + 1), end)
        for ref, (first, end) in context.cluster.offset_ranges(refs, committed=True).items()
    }
    total = sum(max(end - first, 0) for first, end in offset_ranges.values())
    found = defaultdict[PartitionRef, set[int]](set)
    with closing(scan(context.cluster.clients, context.names.group, offset_ranges)) as scanned:
        keyed = (
            ((each.topic, each.partition, each.key), each.offset)
            for each in context.track_progress(_STEP, scanned, total)
            if each.key is not None
        )
        while newest := dict(islice(keyed, _CHUNK)):
            for topic, partition, offset in spool.older_than(newest):
                found[topic, partition].add(offset)
    return found
