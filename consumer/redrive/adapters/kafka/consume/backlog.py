"""Finds the retries that a group has not finished, from outside the group."""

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

# A topic that the group has never read may well be another group's, and very long.
_MOST_SCANNED = 20_000
_OFFSETS_KEPT = 7 * 86_400  # the default of offsets.retention.minutes


def unfinished(
    cluster: Cluster, group: str, topics: Iterable[Topic]
) -> Generator[tuple[Record, HeaderBlock], None, None]:
    """The records of level topics that the last commit of a stage's `group` does not cover."""
    found = find_starts(cluster, group, (ref for topic in topics for ref in topic.refs))
    progress = {ref: Progress(start.checkpoint, keyed=False) for ref, start in found.items()}
    offset_ranges = {
        ref: OffsetRange(start.checkpoint.offset, start.offset_range.end) for ref, start in found.items()
    }
    with closing(scan(cluster.clients, group, offset_ranges)) as records:
        for record in records:
            block, reading = HeaderBlock(record), progress[record.topic, record.partition]
            record.due = block.due
            if reading.read(record):
                reading.finish(record)  # only to keep no record in memory
                yield record, block


def refuse_dropped_levels(cluster: Cluster, names: Names) -> None:
    """Raises if a level that the config has dropped or renamed still holds the group's retries."""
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
    # Kafka forgets the offsets of a level that was removed, after which all its records look unfinished.
    since = 0 if committed else (time.time() - _OFFSETS_KEPT) * 1000
    with closing(unfinished(cluster, stage_group, topics)) as found:
        for _, block in islice(found, _MOST_SCANNED):
            if not block.due:
                return False  # no level's topic
            if block.group == group and block.due > since:
                return True
    return False


def _former_levels(cluster: Cluster, names: Names) -> Iterator[tuple[str, str]]:
    current = {*names.sources, *(topic for source in names.sources for topic in names.own_topics(source))}
    current.update(map(ledger_of, names.dlqs()))
    prefixes = {f"{prefix}-" for prefix in (*names.sources, names.retry_prefix) if prefix}
    others = sorted(cluster.topic_names() - current)
    for topic in others:
        yield from ((topic, topic.removeprefix(prefix)) for prefix in prefixes if topic.startswith(prefix))
    # A level under a former retry_topic_prefix is known by the offsets that its group has left there.
    for suffix in names.suffixes:
        refs = [(topic, 0) for topic in others if topic.endswith(f"-{suffix}")]
        with suppress(Denied):
            yield from ((topic, suffix) for topic, _ in cluster.commits(f"{names.group}-{suffix}", refs))
