"""Tracks which of a partition's records are finished. A mistake in this file loses records."""

import bisect
import sys
from array import array
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat

from redrive.core.buffer.handler_offsets import HandlerOffsets
from redrive.core.model.record import Record
from redrive.core.stored.checkpoint import METADATA_LIMIT, Checkpoint, CheckpointReader
from redrive.core.util.units import LAST_MILLISECOND

# This bounds the time that one of `main`'s checkpoints takes. It is enough for a full default buffer.
_MAX_OPEN = 100_000
# A checkpoint of this length leaves room for the report, and for the calls that are under way.
_ROOMY_LENGTH = METADATA_LIMIT - 500

_Key = bytes | None


@dataclass(slots=True)
class SpilledRecords:
    """Unfinished records that share a slot of the scratch file. All are due in the same second."""

    second: int
    timestamp: int
    """The timestamp of the first record."""
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    """In ascending order."""
    keys: list[_Key] = field(default_factory=list)
    """The key at each of those offsets, if the partition is keyed."""
    bytes: int = 0


class OffsetTracker:
    """The records of one partition that have been read, and the checkpoint that describes them.

    If `keyed`, the records of one key finish in order, so one open offset can stand for all later ones.
    If `exact`, the checkpoint is never cut. If `ignores_due`, it covers records whatever their due times.
    """

    def __init__(
        self, inherited: Checkpoint, *, keyed: bool, exact: bool = False, ignores_due: bool = False
    ) -> None:
        self.position = inherited.offset
        """The next offset to read."""
        self._unfinished: dict[int, Record] = {}
        self.bytes = 0
        """The size of the unfinished records that are in memory."""
        self._spilled: dict[int, SpilledRecords] = {}  # by slot
        self._spilled_singly: dict[int, int] = {}  # timestamps, by offset
        self._keyed, self._exact, self._ignores_due = keyed, exact, ignores_due
        # A checkpoint that lists every open offset was written because records had overtaken their keys.
        self._overtaking = bool(inherited.open) and not inherited.keyed
        self.handlers = HandlerOffsets(inherited.handled)
        """Used only on `main`, and only if the service has several handlers."""
        self._on_finish: Callable[[int], None] | None = None
        self._on_shrink: Callable[[], None] | None = None
        self._inherited = inherited
        self._inherited_reader = CheckpointReader(inherited)
        self._handlers_left: dict[int, int] = {}  # by offset, for records that go to several handlers
        # The highest offset and the latest due time among the records finished since the last checkpoint.
        self._top_offset = self._top_due = -1
        # The same pair for each earlier checkpoint that the committed offset has not passed yet.
        self._tops: list[tuple[int, int]] = []
        self._latest: Checkpoint | None = None  # if it holds until a record finishes

    @property
    def count(self) -> int:
        """How many unfinished records are in memory."""
        return len(self._unfinished)

    @property
    def caught_up(self) -> bool:
        """Whether every record that the inherited checkpoint describes has been read."""
        return self.position >= self._inherited.end

    @property
    def oldest_timestamp(self) -> int | None:
        """The earliest timestamp of an unfinished record."""
        times = [each.timestamp for each in self._spilled.values()]
        times += islice(self._spilled_singly.values(), 1)
        if self._unfinished:
            times.append(self._unfinished[min(self._unfinished)].timestamp)
        return min((time for time in times if time > 0), default=None)

    def in_memory(self) -> list[Record]:
        """The unfinished records that are in memory, in order."""
        return [self._unfinished[offset] for offset in sorted(self._unfinished)]

    @property
    def offsets(self) -> Iterable[int]:
        """The offsets of the unfinished records that are in memory."""
        return self._unfinished.keys()

    def handlers_left(self, offset: int) -> int:
        """How many handlers have yet to finish an unfinished record."""
        return self._handlers_left.get(offset, 1)

    def count_due_before(self, time: int, ignored: Container[int]) -> int:
        """How many unfinished retries were due before `time` (epoch ms), apart from the `ignored` offsets."""
        spilled = sum(len(each.offsets) for each in self._spilled.values() if each.second < time // 1000)
        counted = (each for offset, each in self._unfinished.items() if offset not in ignored)
        return spilled + sum(0 < each.due < time for each in counted)

    def is_below(self, count: float, size: float) -> bool:
        """Whether memory holds fewer than `count` unfinished records, and less than `size` bytes."""
        return len(self._unfinished) < count and self.bytes < size

    def notify_on_shrink(self, callback: Callable[[], None] | None) -> None:
        """Call `callback` whenever a record leaves memory, or a slot leaves the scratch file."""
        self._on_shrink = callback

    def notify_on_finish(self, callback: Callable[[int], None]) -> None:
        """Call `callback` with the offset of each record that finishes."""
        self._on_finish = callback

    def allow_overtaking(self) -> None:
        """From now on, a record may finish before an earlier record of its key."""
        self._overtaking = True

    def read(self, record: Record) -> bool:
        """Take in the next record. Returns False if the previous owner has finished it already."""
        offset = record.offset
        self.position = offset + 1
        self._unfinished[offset] = record
        self.bytes += record.size
        if offset < self._inherited.end and self._inherited_reader.is_finished(
            offset, record.due, record.key
        ):
            self.finish(record)
            return False
        return True

    def read_all(self, records: list[Record], size: int) -> None:
        """Take in records of `size` bytes in all. Call this only when `caught_up`, and then `skip_to`."""
        self._unfinished.update({record.offset: record for record in records})
        self.bytes += size

    def skip_to(self, offset: int) -> None:
        """Move past offsets that hold nothing to handle, such as transaction markers."""
        self.position = offset

    def share(self, record: Record, handlers: int) -> None:
        """The record goes to several handlers, and is finished once `finish` is called for each."""
        self._handlers_left[record.offset] = handlers

    def finish(self, record: Record) -> None:
        """One handler is done with the record."""
        offset = record.offset
        if self._handlers_left and (left := self._handlers_left.pop(offset, 1) - 1):
            self._handlers_left[offset] = left
            return
        del self._unfinished[offset]
        self.bytes -= record.size
        if offset > self._top_offset:
            self._top_offset = offset
        if record.due > self._top_due:
            self._top_due = record.due
        if self._on_shrink:
            self._on_shrink()
        if self._on_finish:
            self._on_finish(offset)

    def evict(self, record: Record, *, stays_open: bool = False) -> None:
        """Take an unfinished record out of memory.

        The checkpoint must still show it as unfinished. So either the caller passes it to `add_spilled`, or
        sets `stays_open`, which needs `ignores_due`.
        """
        del self._unfinished[record.offset]
        self.bytes -= record.size
        if stays_open:
            self._spilled_singly[record.offset] = record.timestamp
        if self._on_shrink:
            self._on_shrink()

    def restore(self, record: Record) -> None:
        """Take an evicted record back into memory."""
        self._unfinished[record.offset] = record
        self.bytes += record.size
        self._spilled_singly.pop(record.offset, None)

    def spilled_in(self, slot: int) -> SpilledRecords | None:
        """The records that are in a slot of the scratch file."""
        return self._spilled.get(slot)

    def add_spilled(self, slot: int, second: int, records: list[Record]) -> None:
        """Keep evicted records open in the checkpoint. Their offsets are above those already in the slot."""
        if slot not in self._spilled:
            self._spilled[slot] = SpilledRecords(second, records[0].timestamp)
        spilled = self._spilled[slot]
        spilled.offsets.extend([record.offset for record in records])
        spilled.bytes += sum([record.size for record in records])
        if self._keyed:
            same: dict[_Key, _Key] = {}  # Equal keys share one object, to save memory.
            spilled.keys += [same.setdefault(record.key, record.key) for record in records]

    def remove_spilled(self, slot: int) -> SpilledRecords:
        """Forget a slot whose records have been restored."""
        if self._on_shrink:
            self._on_shrink()
        return self._spilled.pop(slot)

    def checkpoint(self) -> Checkpoint:
        """What may be committed now."""
        if not self.caught_up:
            # An unread record may be due at any time, so neither `end` nor `due_by` may move yet.
            return self._inherited
        if self._latest and self._top_offset < 0:
            return self._latest
        offset = self._first_unfinished()
        checkpoint = self._checkpoint_of_records(offset, self._tops_from(offset))
        self._latest = checkpoint if self._exact and offset < self.position else None
        handled = self.handlers.ranges_from(offset)
        return replace(checkpoint, handled=handled) if handled else checkpoint

    def may_finish_early(self, record: Record, handler: str) -> bool:
        """Whether the checkpoint would fit uncut if this record finished before the others.

        `handler` is empty unless `handlers` is used.
        """
        if self._exact or not self.caught_up:
            return self.caught_up
        self.allow_overtaking()  # A list of every open offset is short if only a few records are finished.
        offset = self._first_unfinished()
        tops = [*self._tops_from(offset), (record.offset, record.due)]
        checkpoint = replace(
            self._checkpoint_of_records(offset, tops, assumed=record.offset),
            handled=self.handlers.ranges_from(offset, {handler: record.offset} if handler else None),
        )
        return checkpoint.end > record.offset and len(checkpoint.encode(sys.maxsize)) <= _ROOMY_LENGTH

    def _first_unfinished(self) -> int:
        spilled = [each.offsets[0] for each in self._spilled.values()]
        return min(chain(self._unfinished, self._spilled_singly, spilled), default=self.position)

    def _checkpoint_of_records(
        self, offset: int, tops: list[tuple[int, int]], assumed: int = -1
    ) -> Checkpoint:
        """`assumed` is the offset of an unfinished record to count as finished."""
        topic_id = self._inherited.topic_id
        if not tops:
            return Checkpoint(offset, topic_id=topic_id)
        end, due_by = max(top for top, _ in tops) + 1, max(due for _, due in tops)
        if self._ignores_due:
            offsets = sorted(chain(self._unfinished, self._spilled_singly))
            open = tuple(offsets[: bisect.bisect_left(offsets, end)])
            return Checkpoint(offset, end, LAST_MILLISECOND, open, False, topic_id)
        unfinished = self._unfinished_below(end, due_by, assumed)
        if self._exact:
            return Checkpoint(offset, end, due_by, tuple([each for each, _ in unfinished]), False, topic_id)
        every_offset = tuple([each for each, _ in unfinished[: _MAX_OPEN + 1]])
        checkpoint = Checkpoint(offset, end, due_by, every_offset, False, topic_id)
        if self._keyed and not (self._overtaking and self._can_list_every_offset(checkpoint)):
            checkpoint = Checkpoint(offset, end, due_by, _first_of_each_key(unfinished), True, topic_id)
        return checkpoint.cut(checkpoint.open[_MAX_OPEN]) if len(checkpoint.open) > _MAX_OPEN else checkpoint

    def _can_list_every_offset(self, checkpoint: Checkpoint) -> bool:
        """A keyed checkpoint is shorter, but the next owner would repeat the records that have overtaken."""
        # Half of the metadata is left for what each handler has finished.
        return (
            len(checkpoint.open) <= _MAX_OPEN and len(checkpoint.encode(sys.maxsize)) <= METADATA_LIMIT // 2
        )

    def _tops_from(self, offset: int) -> list[tuple[int, int]]:
        # A retry that an operator ran early raises `due_by` far into the future. Forgetting the pairs
        # that the committed offset has passed lets it fall again.
        latest = self._top_offset, self._top_due
        self._top_offset = self._top_due = -1
        earlier = [(top, due) for top, due in self._tops if top > latest[0] or due > latest[1]]
        self._tops = [(top, due) for top, due in [*earlier, latest] if top >= offset]
        return self._tops

    def _unfinished_below(self, end: int, due_by: int, assumed: int) -> list[tuple[int, _Key]]:
        """The offset and key of each unfinished record that a checkpoint would otherwise cover, in order."""
        found = [
            (offset, record.key)
            for offset, record in self._unfinished.items()
            if offset < end and record.due <= due_by and offset != assumed
        ]
        for spilled in self._spilled.values():
            if spilled.second * 1000 <= due_by:
                below = spilled.offsets[: bisect.bisect_left(spilled.offsets, end)]
                found += zip(below, spilled.keys or repeat(None), strict=False)
        return sorted(found)


def _first_of_each_key(unfinished: list[tuple[int, _Key]]) -> tuple[int, ...]:
    offsets, keys = [], set()
    for offset, key in unfinished:
        if key not in keys:
            offsets.append(offset)
            if key is not None:
                keys.add(key)
    return tuple(offsets)
