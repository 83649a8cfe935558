"""What the engine asks of its driver: the service, the `Harness` or the simulation."""

from msgspec import Struct

from redrive.core.buffer.partition_effects import PartitionEffect
from redrive.core.model.store import Request
from redrive.core.model.work import Call, Forward, Output


class Effects(Struct):
    """The result of one step of the engine. It is false if there is nothing to do."""

    calls: list[Call]
    """Handler calls to start. Report each with `Engine.called`."""
    forwards: list[Forward]
    """Records to write. Report each with `Engine.forwarded` or `Engine.refused`."""
    outputs: list[Output]
    """Records that handlers published. Report each with `Engine.published` or `Engine.output_refused`."""
    requests: list[Request]
    """Requests for the idempotency store. Serve them in order, and report with `Engine.answered`."""
    partitions: list[PartitionEffect]
    """Effects for the Kafka consumers, to be carried out in this order."""
    cancellations: list[Call]
    """Running calls to cancel, if they can be. Each must still be reported with `Engine.called`."""

    def __bool__(self) -> bool:
        return bool(
            self.calls
            or self.forwards
            or self.outputs
            or self.requests
            or self.partitions
            or self.cancellations
        )
