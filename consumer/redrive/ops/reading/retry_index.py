"""Finds the unfinished retries of a level from an index, which reads only the level's new records."""

import bisect
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Generic, TypeVar

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef, Topic
from redrive.adapters.kafka.consume.records import without_payload
from redrive.adapters.kafka.consume.scan import fetch_records
from redrive.adapters.kafka.consume.starts import Start, find_starts
from redrive.adapters.kafka.consume.tail import Tail
from redrive.core.blocking.look import KeyIds
from redrive.core.model.record import Origin, Record
from redrive.core.stored.block_summary import summary_of
from redrive.core.stored.checkpoint import Checkpoint, CheckpointReader
from redrive.core.stored.checkpoint_records import GROUP
from redrive.core.stored.header_block import HeaderBlock, Labels
from redrive.core.util.units import LAST_MILLISECOND
from redrive.ops.base.context import OpsContext, refs_of
from redrive.ops.base.run_now import due_after
from redrive.ops.base.topic_index import Column, OnProgress, TopicIndex

K = TypeVar("K", bound=Hashable)

NO_KEY = -1
"""Stands for the key of a message that is in no order with others. `hash` never returns this number."""


@dataclass(frozen=True)
class Unfinished(Generic[K]):
    """The unfinished records of one level at one moment.

    Attributes:
        topics: The level's topics.
        starts: Where the level's group would resume each partition.
        offset_ranges: The offsets that were looked at.
        groups: The records, as `TopicIndex.groups` gives them. The second column has the due times.
        finished: How many of the offsets hold finished records, or checkpoint records, which are no work.
    """

    topics: dict[str, Topic]
    starts: dict[PartitionRef, Start]
    offset_ranges: dict[PartitionRef, OffsetRange]
    groups: list[tuple[PartitionRef, K, list[Column]]]
    finished: int


def read_waiting(
    context: OpsContext, level: int, on_progress: OnProgress = lambda *_: None
) -> Unfinished[Labels]:
    """Return the retries that wait on a level. Several threads may call this at once.

    The columns are the offsets, each block's `due`, `failed_at` and `waiting_since`, its `key_number`
    and its origin offset. A run-now command brings `due` forward.
    """
    groups, key_of = (context.names.group, GROUP), partial(key_number, context.key_ids)

    def summarise(record: Record) -> tuple[Labels, list[int]] | None:
        labels, source, offset, due, failed_at, since = summary_of(record)
        if labels.group not in groups:
            return None
        return labels, [due, failed_at, since, key_of(labels.handler, source, record.key), offset]

    new = TopicIndex[Labels](Tail(context.names.stage_group(level), without_payload), 5)
    index = context.retry_indexes.setdefault(level, new)
    found = _unfinished(context, level, index, summarise, on_progress, has_checkpoints=True)
    if found.groups and level != context.names.waiting:
        context.run_now.read(context.cluster)
        for (topic, number), _, columns in found.groups:
            if commands := context.run_now.reaching(found.topics[topic], number, columns[0][0]):
                columns[1] = array("q", map(partial(due_after, commands), *columns[:2]))
    return found


def key_number(ids: KeyIds, handler: str, origin: Origin | None, key: bytes | None) -> int:
    """Return the number of a message's key."""
    return ids.of(handler, origin, key) if origin and (key is not None or ids.is_ordered(key)) else NO_KEY


class LadderFollower:
    """Follows the records whose `redrive-replayed-at` header is `replayed_at`.

    Create it before the replay sends anything, because it skips what the levels already hold.
    """

    def __init__(self, context: OpsContext, replayed_at: int) -> None:
        self.replayed_at = replayed_at
        self._context = context
        self._indexes: dict[int, TopicIndex[None]] = {}
        for level in context.stages_after_main:
            tail = Tail(context.names.group, without_payload)
            tail.follow(context.cluster, context.stage_topics(level))
            for position in tail.positions.values():
                position.next = position.end
            self._indexes[level] = TopicIndex(tail, 1)

    def remaining(self, heartbeat: Callable[[], None]) -> int:
        """Return how many records are unfinished. `heartbeat` is called often while Kafka is read.

        A record that moves on meanwhile may be counted twice.
        """
        count = 0
        for level, index in self._indexes.items():
            heartbeat()
            found = _unfinished(self._context, level, index, self._summarise, lambda *_: heartbeat())
            count += sum(len(columns[0]) for _, _, columns in found.groups)
        return count

    def _summarise(self, record: Record) -> tuple[None, list[int]] | None:
        block = HeaderBlock(record)
        is_own = block.group == self._context.names.group and block.envelope().replayed_at == self.replayed_at
        return (None, [min(block.due, LAST_MILLISECOND)]) if is_own else None


def _unfinished(
    context: OpsContext,
    level: int,
    index: TopicIndex[K],
    summarise: Callable[[Record], tuple[K, list[int]] | None],
    on_progress: OnProgress,
    *,
    has_checkpoints: bool = False,
) -> Unfinished[K]:
    """The index keeps finished records above the committed offset, because a commit may reopen them.

    If it has the checkpoint records too, they are searched through it, so that no retry is read twice.
    """
    cluster, names, group = context.cluster, context.names, context.names.stage_group(level)

    def search(ranges: Mapping[PartitionRef, OffsetRange]) -> Iterable[Record]:
        index.update(cluster, topics, index.widened(topics, ranges), summarise, on_progress)
        places = [
            (*ref, offset)
            for ref, kind, columns in index.groups()
            if ref in ranges and _is_checkpoint(kind)
            for offset in columns[0]
            if offset >= ranges[ref].first
        ]
        return fetch_records(cluster.clients, group, places)

    with index.locked(on_progress):
        topics = context.stage_topics(level)
        starts = find_starts(
            cluster,
            group,
            refs_of(topics),
            names,
            adoptions=context.read_adoptions,
            search=search if has_checkpoints else None,
        )
        ranges = {
            ref: OffsetRange(each.checkpoint.offset, each.offset_range.end) for ref, each in starts.items()
        }
        index.update(cluster, topics, ranges, summarise, on_progress)
        groups, finished = [], 0
        for ref, kind, columns in index.groups():
            finished += len(columns[0])
            if not _is_checkpoint(kind) and (kept := _without_finished(columns, starts[ref].checkpoint))[0]:
                groups.append((ref, kind, kept))
                finished -= len(kept[0])
    return Unfinished(topics, starts, ranges, groups, finished)


def _is_checkpoint(kind: object) -> bool:
    return isinstance(kind, Labels) and kind.group == GROUP


def _without_finished(columns: list[Column], checkpoint: Checkpoint) -> list[Column]:
    offsets, due = columns[:2]
    covered = bisect.bisect_left(offsets, checkpoint.end)
    is_finished = CheckpointReader(checkpoint).is_finished
    keep = [not is_finished(offset, at) for offset, at in zip(offsets[:covered], due, strict=False)]
    return [array("q", compress(column, keep)) + column[covered:] for column in columns]
