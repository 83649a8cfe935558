"""The ledger's entries: who did what to which records, and when."""

from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from redrive.core.model.dead_letter import Status
from redrive.core.model.errors import RedriveError
from redrive.core.util.ranges import Ranges

_Offset = Annotated[int, Meta(ge=0)]


class Action(StrEnum):
    REPLAY = "replay"
    DISCARD = "discard"
    PURGE = "purge"
    RUN_NOW = "run-now"
    DEAD_LETTER = "dead-letter"

    @property
    def is_command(self) -> bool:
        """Whether it is addressed to a running stage."""
        return self in (Action.RUN_NOW, Action.DEAD_LETTER)


class Entry(Struct, frozen=True, kw_only=True):
    redrive: int = 1
    action: Action
    group: str
    by: str
    at: int
    topic: str
    topic_id: str = msgspec.field(name="log")
    """The topic's id: a topic that is created again uses the same offsets for other records."""
    partition: int
    offsets: list[tuple[_Offset, _Offset]]

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


class _Versioned(Struct):
    redrive: int


def decode_entry(data: bytes | None) -> Entry | None:
    """`None` for what is no entry: leaving out a mark can only make a dead letter pending again."""
    try:
        version = msgspec.json.decode(data or b"", type=_Versioned).redrive
        entry = msgspec.json.decode(data or b"", type=Entry) if version == 1 else None
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    if version > 1:
        raise RedriveError(f"The ledger has an entry of version {version}. Upgrade Redrive.")
    return entry


_STATUSES = [Status.PENDING, Status.REPLAYED, Status.DISCARDED]
_MAX_MARKS = 2**31  # an offset further from the start of the log is damage, and must not exhaust memory
_CODES = {Action.REPLAY: b"\1", Action.DISCARD: b"\2"}


class Marks:
    """The status of each offset in one partition of a DLQ, at a byte each."""

    def __init__(self, first: int) -> None:
        self._first = first
        self._codes = bytearray()

    def starting_at(self, first: int) -> "Marks":
        """A copy, for a log that now starts at `first`."""
        marks = Marks(max(first, self._first))
        marks._codes = self._codes[marks._first - self._first :]
        return marks

    def mark(self, action: Action, offsets: Ranges) -> None:
        if code := _CODES.get(action):
            for start, end in offsets:
                low, high = max(start - self._first, 0), end - self._first
                if low < high <= _MAX_MARKS:
                    self._codes.extend(bytes(max(high - len(self._codes), 0)))
                    self._codes[low:high] = code * (high - low)

    def status(self, offset: int) -> Status:
        index = offset - self._first
        return _STATUSES[self._codes[index]] if 0 <= index < len(self._codes) else Status.PENDING

    @property
    def first_pending(self) -> int:
        index = self._codes.find(0)
        return self._first + (len(self._codes) if index < 0 else index)
