"""Finds a group's unfinished retries without joining the group."""

import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice

from redrive.adapters.kafka.admin.cluster import Cluster, OffsetRange, Topic
from redrive.adapters.kafka.consume.scan import scan
from redrive.adapters.kafka.consume.starts import find_starts
from redrive.adapters.kafka.errors import Denied
from redrive.core.buffer.progress import Progress
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import Names, ledger_of
from redrive.core.model.record import Record
from redrive.core.stored.header_block import HeaderBlock

# The scan is limited because a topic that the group has never read may be another group's, and very long.
_MAX_SCANNED = 20_000
_OFFSET_RETENTION = 7 * 86_400  # This is the default of Kafka's offsets.retention.minutes, in seconds.


def unfinished(
    cluster: Cluster, group: str, topics: Iterable[Topic]
) -> Generator[tuple[Record, HeaderBlock], None, None]:
    """Yield each record in the retry `topics` that the last commit does not cover, with its header block.

    `group` is the consumer group of the stage that reads these topics.
    """
    found = find_starts(cluster, group, (ref for topic in topics for ref in topic.refs))
    progress = {ref: Progress(start.checkpoint, keyed=False) for ref, start in found.items()}
    offset_ranges = {
        ref: OffsetRange(start.checkpoint.offset, start.offset_range.end) for ref, start in found.items()
    }
    with closing(scan(cluster.clients, group, offset_ranges)) as records:
        for record in records:
            block, partition_progress = HeaderBlock(record), progress[record.topic, record.partition]
            record.due = block.due
            if partition_progress.read(record):
                # This only keeps `Progress` from holding the record in memory.
                partition_progress.finish(record)
                yield record, block


def check_removed_levels(cluster: Cluster, names: Names) -> None:
    """Raise RedriveError if a level that was removed or renamed in the config still holds retries.

    Topics and groups that the service is not allowed to read are skipped.
    """
    for topic, suffix in _former_levels(cluster, names):
        with suppress(Denied):
            if _holds_retries(cluster, topic, names.group, f"{names.group}-{suffix}"):
                raise RedriveError(
                    f"{topic} still holds retries of {names.group}, and the config has no level for it. "
                    "Put the level back until it is empty; max_retries keeps new failures out of it."
                )


def _holds_retries(cluster: Cluster, name: str, group: str, stage_group: str) -> bool:
    topics = cluster.topics([name]).values()
    committed = cluster.commits(stage_group, (ref for topic in topics for ref in topic.refs))
    # Kafka expires the offsets of a removed level, and then all its records look unfinished. So if there is
    # no commit, only retries that were due within the offset retention period count.
    since = 0 if committed else (time.time() - _OFFSET_RETENTION) * 1000
    with closing(unfinished(cluster, stage_group, topics)) as found:
        for _, block in islice(found, _MAX_SCANNED):
            if not block.due:
                return False  # The record has no due time, so this is not a retry topic.
            if block.group == group and block.due > since:
                return True
    return False


def _former_levels(cluster: Cluster, names: Names) -> Iterator[tuple[str, str]]:
    """Yield the name and suffix of each topic that may have been one of the service's levels."""
    current = {*names.sources, *(topic for source in names.sources for topic in names.own_topics(source))}
    current.update(map(ledger_of, names.dlqs()))
    prefixes = {f"{prefix}-" for prefix in (*names.sources, names.retry_prefix) if prefix}
    others = sorted(cluster.topic_names() - current)
    for topic in others:
        yield from ((topic, topic.removeprefix(prefix)) for prefix in prefixes if topic.startswith(prefix))
    # A level under an earlier retry_topic_prefix is recognised by the offsets that its group committed.
    for suffix in names.suffixes:
        refs = [(topic, 0) for topic in others if topic.endswith(f"-{suffix}")]
        with suppress(Denied):
            yield from ((topic, suffix) for topic, _ in cluster.commits(f"{names.group}-{suffix}", refs))
