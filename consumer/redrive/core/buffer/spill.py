"""Moves records that must wait long out of memory. What is stowed is only a copy of what Kafka holds."""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import msgspec

from redrive.core.buffer.progress import Progress
from redrive.core.model.record import Record

Spilled = tuple[Record, str | None]
"""A record, and its identity if that is known."""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Spilled]).decode


class Scratch(Protocol):
    def put(self, pieces: Mapping[int, bytes]) -> bool:
        """Add each piece to its slot, or none of them if there is no room."""

    def take(self, slot: int) -> bytes:
        """Empty a slot, and give all its pieces joined. Some may have been lost."""

    def drop(self, slots: list[int]) -> None: ...


class Spill:
    """One partition's slots. Whoever stows a record must keep it open in the checkpoint."""

    def __init__(
        self, scratch: Scratch | None, slots: Iterator[int], progress: Progress, lost: Callable[[], None]
    ) -> None:
        self.count = 0
        self.new_slot = slots.__next__
        self._scratch = scratch
        self._progress = progress
        self._lost = lost
        self._spoiled = False
        self._counts: dict[int, int] = {}

    def held_in(self, slot: int) -> int:
        return self._counts.get(slot, 0)

    def put(self, additions: Mapping[int, list[Spilled]]) -> bool:
        if not (self._scratch and additions) or self._spoiled:
            return False
        if not self._scratch.put({slot: b"".join(map(_encode, added)) for slot, added in additions.items()}):
            return False
        for slot, added in additions.items():
            self._counts[slot] = self.held_in(slot) + len(added)
            self.count += len(added)
            for record, _ in added:
                self._progress.evict(record)
        return True

    def take(self, slot: int) -> list[Spilled] | None:
        """In offset order. `None` if they are lost, in which case the partition will be read again."""
        count = self._counts.pop(slot, 0)
        if not (count and self._scratch):
            return None
        try:
            stowed = _decode(
                b"\xdd" + count.to_bytes(4) + self._scratch.take(slot)
            )  # MessagePack's array header
        except msgspec.DecodeError:
            if not self._spoiled:
                self._spoiled = True
                self._lost()
            return None
        self.count -= count
        for record, _ in stowed:
            self._progress.restore(record)
        return sorted(stowed, key=lambda each: each[0].offset)

    def close(self) -> None:
        if self._scratch and self._counts:
            self._scratch.drop(list(self._counts))
        self._counts.clear()
