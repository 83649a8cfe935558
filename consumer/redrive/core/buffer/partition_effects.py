"""What the engine tells a stage's Kafka consumer to do with one partition."""

from msgspec import Struct

from redrive.core.model.record import PartitionId, Record
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.partition_status import PartitionStatus


class StopFetching(Struct, frozen=True):
    """The partition's share of the buffer is full. Fetch no more of it, and keep fetching the others."""

    partition: PartitionId


class StartFetching(Struct, frozen=True):
    """The partition has room again. Fetch it from `offset`."""

    partition: PartitionId
    offset: int


class Reload(Struct, frozen=True):
    """Revoke the partition and assign it again, because records in the scratch file were lost."""

    partition: PartitionId


class Commit(Struct, frozen=True):
    """Commit this checkpoint and status. If `final`, the engine has let go of the partition."""

    partition: PartitionId
    checkpoint: Checkpoint
    final: bool = False
    status: PartitionStatus | None = None
    leaves_work: bool = False
    """Whether a write may still be unsent. The driver must drop it, or it could overtake the next owner."""
    records: list[Record] = []
    """After `Engine.may_be_deleted`, the unfinished records. `left_out` more did not fit into memory."""
    left_out: int = 0


PartitionEffect = StopFetching | StartFetching | Reload | Commit
