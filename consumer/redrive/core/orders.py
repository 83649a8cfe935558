"""What the engine asks of whoever drives it."""

from msgspec import Struct

from redrive.core.model.record import PartitionId
from redrive.core.model.store import Request
from redrive.core.queues.job import Call, Forward
from redrive.core.stored.checkpoint import Checkpoint


class StopFetching(Struct, frozen=True):
    partition: PartitionId


class StartFetching(Struct, frozen=True):
    """Fetch again, from `offset`."""

    partition: PartitionId
    offset: int


class Reload(Struct, frozen=True):
    """Revoke the partition and assign it again: records that were stowed must be read from Kafka."""

    partition: PartitionId


class Commit(Struct, frozen=True):
    """If `final`, the engine has let go of the partition."""

    partition: PartitionId
    checkpoint: Checkpoint
    final: bool = False


PartitionOrder = StopFetching | StartFetching | Reload | Commit


class Orders(Struct):
    calls: list[Call]
    forwards: list[Forward]
    requests: list[Request]
    partitions: list[PartitionOrder]

    def __bool__(self) -> bool:
        return bool(self.calls or self.forwards or self.requests or self.partitions)
