"""Defines Kafka records and their positions, independently of any Kafka client."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

Header = tuple[str, bytes | None]
RawHeaders = Sequence[Header]

# What Python needs beyond the bytes themselves: for a record with its job, and for each of its headers.
RECORD_OVERHEAD = 500
HEADER_OVERHEAD = 160


class Origin(Struct, frozen=True, gc=False):
    """The position and timestamp (epoch milliseconds) of a record, usually where it first arrived."""

    topic: str
    partition: int
    offset: int
    timestamp: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}"


class Record(Struct, gc=False, array_like=True):
    """One Kafka record. Its times are in epoch milliseconds."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: RawHeaders = ()
    headers_unreadable: bool = False
    """True if a header's name is not UTF-8. The client then cannot read any of the record's headers."""
    size: int = 0
    """The memory that the record takes, which counts against the buffer limit."""
    due: int = 0
    """The earliest time at which a retry may run. It is 0 on a source topic."""
    block: bytes = b""
    """Redrive's headers in compact form, after `HeaderBlock.pack` has moved them out of `headers`."""
    length: int = 0
    """The total length of the key, value and headers, as they were read from Kafka."""

    @property
    def location(self) -> Origin:
        """The position of this copy of the record. For a forwarded record, this is not its origin."""
        return Origin(self.topic, self.partition, self.offset, self.timestamp)


def make_record(
    topic: str,
    partition: int,
    offset: int,
    timestamp: int,
    key: bytes | None,
    value: bytes | None,
    headers: RawHeaders = (),
    headers_unreadable: bool = False,
) -> Record:
    """Build a record with its `size` and `length`. Every record that enters a buffer needs them."""
    length = len(key or b"") + len(value or b"")
    size = RECORD_OVERHEAD + HEADER_OVERHEAD * len(headers)
    for name, header in headers:
        length += len(name) + len(header) if header else len(name)
    return Record(
        topic,
        partition,
        offset,
        timestamp,
        key,
        value,
        headers,
        headers_unreadable,
        size + length,
        0,
        b"",
        length,
    )


class PartitionId(NamedTuple):
    """A partition, with the level of the stage that reads it. Level 0 is `main`."""

    level: int
    topic: str
    number: int


class Fetch(Struct, frozen=True):
    """All records of a partition from offset `start` up to, but not including, `end`.

    Compaction and transaction markers can leave gaps between the offsets.
    """

    partition: PartitionId
    start: int
    end: int
    records: list[Record]


def last_header(headers: RawHeaders, name: str) -> bytes | None:
    """Return the value of the last header with this name, or `None` if there is none."""
    return dict(headers).get(name) if headers else None
