"""Works out which earlier message each record of the waiting topic waits for."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import repeat
from typing import NamedTuple

from redrive.adapters.kafka.admin.cluster import PartitionRef
from redrive.adapters.kafka.consume.tail import Tail
from redrive.core.model.dead_letter import FailedRecord, Status
from redrive.core.model.plan import WAITING_STAGE, Ordering
from redrive.core.model.record import Record
from redrive.core.stored.block_summary import summary_of
from redrive.core.stored.header_block import Labels
from redrive.ops.base.context import OpsContext
from redrive.ops.base.topic_index import Column, TopicIndex
from redrive.ops.reading.retry_index import NO_KEY, Unfinished, key_number, read_waiting
from redrive.ops.reading.snapshot import DlqSnapshot

DLQ = "dlq"
_MAX_NAMED = 3
_Groups = Iterable[tuple[PartitionRef, Labels, list[Column]]]


class Blocker(NamedTuple):
    """A record that later messages of its key wait for. `stage` is a level, the waiting stage or `dlq`."""

    stage: str
    ref: PartitionRef
    offset: int

    @property
    def id(self) -> str:
        return f"{self.ref[0]}:{self.ref[1]}:{self.offset}"

    def __str__(self) -> str:
        kind = {DLQ: "dead letter", WAITING_STAGE: "waiting message"}.get(self.stage, "retry")
        return f"the {kind} {self.id}"


@dataclass
class Blocked:
    """The messages that wait behind a retry or a dead letter.

    Attributes:
        keys: The number of keys that they have.
        behind_retries: How many of the messages wait for a retry.
        behind_dead_letters: How many wait for a dead letter, under `dlq.hold_key`.
        most: The ids of the few retries and dead letters with the most messages behind them, and how many.
    """

    keys: int
    behind_retries: int
    behind_dead_letters: int
    most: dict[str, int]


class Blockers:
    """The state at one moment. Each topic is read when it is first needed, through the context's indexes."""

    def __init__(self, context: OpsContext, waiting: Unfinished[Labels] | None = None) -> None:
        """Give `waiting` if the waiting stage has just been read."""
        self._context = context
        self._given = waiting

    def ahead_of(self, message: FailedRecord) -> Blocker | None:
        """Return the record at the head of a waiting message's key, or `None` if it is its own turn."""
        key = self._key_of(message)
        if blocker := self._stuck_behind(key, message.envelope.origin.offset):
            return blocker
        first = self._first_waiting.get(key)
        return first if first and first.offset < message.record.offset else None

    def count_behind(self, failed: FailedRecord) -> int:
        """Return how many messages of the waiting topic wait for a retry or a dead letter."""
        config, key = self._context.config, self._key_of(failed)
        if failed.envelope.reason:
            blocks, lowest = (
                config.dlq.hold_key and failed.status is Status.PENDING,
                failed.envelope.origin.offset,
            )
        else:
            blocks, lowest = config.ordering is Ordering.STRICT, -1
        return sum(each == key and at >= lowest for each, at, _, _ in _keyed(self._waiting)) if blocks else 0

    def summary(self) -> Blocked:
        """Count the waiting messages that cannot run."""
        counts = Counter(
            filter(None, (self._stuck_behind(key, at) for key, at, _, _ in _keyed(self._waiting)))
        )
        letters = sum(count for blocker, count in counts.items() if blocker.stage == DLQ)
        most = {blocker.id: count for blocker, count in counts.most_common(_MAX_NAMED)}
        return Blocked(len(counts), counts.total() - letters, letters, most)

    def _key_of(self, message: FailedRecord) -> int:
        return key_number(self._context.key_ids, message.handler, message.envelope.origin, message.record.key)

    def _stuck_behind(self, key: int, origin_offset: int) -> Blocker | None:
        if retry := self._retries.get(key):
            return retry
        letter = self._letters.get(key)
        return letter[1] if letter and letter[0] <= origin_offset else None

    def _read(self, level: int) -> _Groups:
        on_progress = partial(self._context.progress, f"Reading {self._context.names.stages[level]}")
        return read_waiting(self._context, level, on_progress).groups

    @cached_property
    def _waiting(self) -> _Groups:
        level = self._context.names.waiting
        return self._given.groups if self._given else self._read(level) if level else []

    @cached_property
    def _first_waiting(self) -> dict[int, Blocker]:
        firsts: dict[int, Blocker] = {}
        for key, _, ref, offset in _keyed(self._waiting):
            if key not in firsts or offset < firsts[key].offset:
                firsts[key] = Blocker(WAITING_STAGE, ref, offset)
        return firsts

    @cached_property
    def _retries(self) -> dict[int, Blocker]:
        """A retry that has just gone up a level is on both for a moment. The higher level is read last."""
        levels = self._context.names.suffixes if self._context.config.ordering is Ordering.STRICT else ()
        return {
            key: Blocker(stage, ref, offset)
            for level, stage in enumerate(levels, 1)
            for key, _, ref, offset in _keyed(self._read(level))
        }

    @cached_property
    def _letters(self) -> dict[int, tuple[int, Blocker]]:
        """The pending dead letter with the lowest origin offset of each key, and that offset."""
        context, found = self._context, dict[int, tuple[int, Blocker]]()
        if not (context.config.dlq.hold_key and context.cluster.topics(context.dlqs)):
            return found

        def summarise(record: Record) -> tuple[Labels, list[int]] | None:
            labels, source, offset, *_ = summary_of(record)
            if labels.group != context.names.group:
                return None
            return labels, [key_number(context.key_ids, labels.handler, source, record.key), offset]

        new = TopicIndex[Labels](Tail(context.names.group), 2)
        index = context.retry_indexes.setdefault(len(context.names.stages), new)
        with index.locked(on_progress := partial(context.progress, "Reading dead letters")):
            snapshot = DlqSnapshot(context)
            index.update(context.cluster, snapshot.topics, snapshot.pending_ranges(), summarise, on_progress)
            for key, origin, ref, offset in _keyed(index.groups()):
                is_lowest = key not in found or origin < found[key][0]
                if is_lowest and snapshot.marks[ref].status(offset) is Status.PENDING:
                    found[key] = origin, Blocker(DLQ, ref, offset)
        return found


def _keyed(groups: _Groups) -> Iterator[tuple[int, int, PartitionRef, int]]:
    """Yield the key, the origin offset, the partition and the offset of each record that has a key."""
    for ref, _, (offsets, *_, keys, origins) in groups:
        yield from (row for row in zip(keys, origins, repeat(ref), offsets) if row[0] != NO_KEY)
