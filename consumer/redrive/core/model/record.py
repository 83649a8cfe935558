"""What Kafka stores."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

Header = tuple[str, bytes | None]
RawHeaders = Sequence[Header]


class Origin(Struct, frozen=True, gc=False):
    """Where a record was first read."""

    topic: str
    partition: int
    offset: int
    timestamp: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}"


class Record(Struct, gc=False, array_like=True):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: RawHeaders = ()
    # The client cannot read any header of a record on which one header's name is not UTF-8.
    headers_unreadable: bool = False
    size: int = 0
    due: int = 0
    block: bytes = b""
    """Redrive's headers, once `Block.pack` has taken them out of `headers`."""

    def __post_init__(self) -> None:
        if self.size:
            return  # it comes back from the scratch file, and must weigh what it did
        size = len(self.key or b"") + len(self.value or b"")
        for name, value in self.headers:
            size += len(name) + len(value or b"")
        self.size = size

    @property
    def location(self) -> Origin:
        return Origin(self.topic, self.partition, self.offset, self.timestamp)


class PartitionId(NamedTuple):
    """A partition as one stage reads it. Level 0 is `main`."""

    level: int
    topic: str
    number: int


class Fetch(Struct, frozen=True):
    """Every record of a partition from offset `start` up to `end`. Compaction and markers leave gaps."""

    partition: PartitionId
    start: int
    end: int
    records: list[Record]


def last_header(headers: RawHeaders, name: str) -> bytes | None:
    return dict(headers).get(name) if headers else None
