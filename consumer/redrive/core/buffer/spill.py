"""Moves records that must wait a long time from memory to the scratch file.

The scratch file only holds copies of what is in Kafka. If it is lost, the partition is read again.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import msgspec

from redrive.core.buffer.offset_tracker import OffsetTracker
from redrive.core.model.record import Record

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[Record]).decode
_MSGPACK_ARRAY = b"\xdd"  # followed by the number of items, in four bytes


class Scratch(Protocol):
    """Temporary storage with numbered slots. Each slot holds pieces of bytes."""

    def put(self, pieces: Mapping[int, bytes]) -> bool:
        """Add each piece to its slot. Returns False, and adds none, if there is no room."""

    def take(self, slot: int) -> bytes:
        """Empty a slot, and return its pieces joined together. Some may have been lost."""

    def drop(self, slots: list[int]) -> None:
        """Empty these slots."""


class Spill:
    """One partition's slots in the scratch file.

    Whoever spills a record must keep it open in the checkpoint: see `OffsetTracker.evict`.
    """

    def __init__(
        self,
        scratch: Scratch | None,
        slots: Iterator[int],
        tracker: OffsetTracker,
        on_loss: Callable[[], None],
    ) -> None:
        self._scratch = scratch
        self._slots = slots
        self._tracker = tracker
        self._on_loss = on_loss
        self._lost = False
        self._count = 0
        self._counts: dict[int, int] = {}  # by slot
        self._sizes: dict[int, int] = {}

    @property
    def count(self) -> int:
        """How many records are in the scratch file."""
        return self._count

    def bytes_in(self, slot: int) -> int:
        """The size of the records in one slot."""
        return self._sizes.get(slot, 0)

    def new_slot(self) -> int:
        """A slot number that no partition has used. It is never 0."""
        return next(self._slots)

    def save(self, additions: Mapping[int, list[Record]]) -> bool:
        """Move records from memory into their slots. Returns False, and moves none, if they do not fit."""
        if not (self._scratch and additions) or self._lost:
            return False
        if not self._scratch.put({slot: b"".join(map(_pack, added)) for slot, added in additions.items()}):
            return False
        for slot, added in additions.items():
            self._counts[slot] = self._counts.get(slot, 0) + len(added)
            self._sizes[slot] = self.bytes_in(slot) + sum([record.size for record in added])
            self._count += len(added)
            for record in added:
                self._tracker.evict(record)
        return True

    def load(self, slot: int) -> list[Record] | None:
        """Move a slot's records back into memory, and return them in offset order.

        Returns `None` if they are lost. The partition is then read again from Kafka.
        """
        self._sizes.pop(slot, None)
        return self._load(slot, self._counts.pop(slot, 0))

    def save_singly(self, records: Mapping[int, Record]) -> bool:
        """Like `save`, with a new slot for each record. The caller remembers the slots, and drops them."""
        pieces = {slot: _pack(record) for slot, record in records.items()}
        if self._lost or not (self._scratch and self._scratch.put(pieces)):
            return False
        self._count += len(records)
        for record in records.values():
            self._tracker.evict(record, stays_open=True)
        return True

    def load_single(self, slot: int) -> Record | None:
        """Like `load`, for a slot of `save_singly`."""
        loaded = self._load(slot, 1)
        return loaded[0] if loaded else None

    def load_all(self, single_slots: list[int], max_bytes: float) -> None:
        """Load the slots of `save`, and those given, until the records in memory take `max_bytes`."""
        for slot, count in {**self._counts, **dict.fromkeys(single_slots, 1)}.items():
            if self._tracker.bytes < max_bytes:
                self._load(slot, count)

    def drop(self, slots: list[int]) -> None:
        """Free these slots, whose records are not needed any more."""
        if self._scratch and slots:
            self._scratch.drop(slots)

    def close(self) -> None:
        """Free the slots of `save`."""
        self.drop(list(self._counts))
        self._counts.clear()

    def _load(self, slot: int, count: int) -> list[Record] | None:
        if not (count and self._scratch):
            return None
        try:
            loaded = _unpack(_MSGPACK_ARRAY + count.to_bytes(4) + self._scratch.take(slot))
        except msgspec.DecodeError:
            if not self._lost:
                self._lost = True
                self._on_loss()
            return None
        self._count -= count
        for record in loaded:
            self._tracker.restore(record)
        return sorted(loaded, key=lambda record: record.offset)
