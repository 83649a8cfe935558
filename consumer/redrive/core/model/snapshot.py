"""The engine's state at one moment, as plain values that any thread may read."""

from dataclasses import dataclass

from redrive.core.model.record import PartitionId

# A retry that has just run looks unfinished from outside until the next commit. So a retry counts as
# overdue only this many seconds after its due time.
OVERDUE_AFTER = 5.0


@dataclass(frozen=True)
class PartitionSnapshot:
    """One partition that the process owns."""

    id: PartitionId
    position: int
    """The next offset to read."""
    unfinished: int
    """How many records have been read and are not finished, in memory or in the scratch file."""
    waiting: int
    """How many of those cannot run yet."""
    overdue: int
    """How many of those are retries that should have run by now."""
    oldest_timestamp: int | None
    """The timestamp of the oldest unfinished record."""
    buffer_used: float
    """How much of its share of the buffer the partition uses, from 0 to 1."""


@dataclass(frozen=True)
class BreakerSnapshot:
    """One handler's breaker on one level."""

    handler: str
    level: int
    state: str
    """`closed`, `open` or `half-open`."""


@dataclass(frozen=True)
class Snapshot:
    """What metrics are computed from."""

    time: float
    partitions: tuple[PartitionSnapshot, ...]
    breakers: tuple[BreakerSnapshot, ...]
