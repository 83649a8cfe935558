"""What a handler sees."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Generic, TypeVar

from msgspec import Struct

from redrive.core.model.envelope import Envelope
from redrive.core.model.failure import Failure
from redrive.core.model.record import Header, Origin, RawHeaders, Record, last_header
from redrive.core.util.text import printable
from redrive.core.util.units import to_datetime

T_co = TypeVar("T_co", covariant=True)


class Headers:
    """The producer's headers, in their order and with their repeats."""

    __slots__ = ("_headers",)

    def __init__(self, headers: RawHeaders) -> None:
        self._headers = headers

    def get(self, name: str, default: bytes | None = None) -> bytes | None:
        """The value of the last header of that name."""
        return last_header(self._headers, name) if name in self else default

    def __contains__(self, name: object) -> bool:
        return any(name in (header, header[0]) for header in self._headers)

    def __iter__(self) -> Iterator[Header]:
        return iter(self._headers)

    def __len__(self) -> int:
        return len(self._headers)

    def __repr__(self) -> str:
        return f"Headers({list(self)})"


class Message(Struct, Generic[T_co], frozen=True, eq=False):
    """One record on one attempt. Annotate a handler with `Message[YourType]` to have `value` checked."""

    value: T_co
    """The payload, decoded afresh for each call; `None` for a tombstone."""
    state: Any
    """What the service's `lifespan` yielded."""
    _record: Record
    _envelope: Envelope | None = None
    _identity: str | None = None
    """What the configured key selects; empty if it selects nothing."""

    @property
    def raw(self) -> bytes | None:
        return self._record.value

    @property
    def key(self) -> bytes | None:
        return self._record.key

    @property
    def headers(self) -> Headers:
        return Headers(self._record.headers)

    @property
    def topic(self) -> str:
        """The origin's topic, on every attempt; likewise `partition`, `offset` and `timestamp`."""
        return self._origin.topic

    @property
    def partition(self) -> int:
        return self._origin.partition

    @property
    def offset(self) -> int:
        return self._origin.offset

    @property
    def timestamp(self) -> datetime:
        return to_datetime(self._origin.timestamp)

    @property
    def attempt(self) -> int:
        """Counts from 1, and from 1 again after a replay."""
        return self._envelope.attempts + 1 if self._envelope else 1

    @property
    def replays(self) -> int:
        return self._envelope.replays if self._envelope else 0

    @property
    def history(self) -> tuple[Failure, ...]:
        """Earlier failures, oldest first."""
        return self._envelope.failures if self._envelope else ()

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt and replay: the message's own id if it has one, else its origin."""
        if self._identity is not None:
            return printable(self._identity) or origin_identity(self._origin)
        if own := last_header(self._record.headers, "idempotency-key"):
            return printable(own.decode(errors="surrogateescape"))
        return origin_identity(self._origin)

    @property
    def _origin(self) -> Origin | Record:
        return self._envelope.origin if self._envelope else self._record

    def __repr__(self) -> str:
        # Without the payload, which would otherwise reach logs by way of error texts.
        return f"<Message {self.topic}:{self.partition}:{self.offset}, attempt {self.attempt}>"


def origin_identity(origin: Origin | Record) -> str:
    # A recreated topic uses its offsets again, but not its timestamps.
    return f"{origin.topic}:{origin.partition}:{origin.offset}:{origin.timestamp}"
