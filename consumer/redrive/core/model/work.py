"""The work that the engine hands to other threads: handler calls, and records to write.

These are plain values. They hold no reference to the engine's state, so any thread may read them.
"""

from collections.abc import Sequence

from msgspec import Struct

from redrive.core.model.envelope import Envelope
from redrive.core.model.failure import Fault
from redrive.core.model.ladder import Ladder
from redrive.core.model.record import Header, Origin, Record


class Delivery(Struct, frozen=True, gc=False):
    """One record on its way to one handler."""

    record: Record
    """The record, with only its producer's headers."""
    envelope: Envelope | None
    """What is known about earlier attempts, or `None` on the first attempt."""
    identity: str | None
    """What the idempotency key selects. It is empty if that is nothing, and `None` without a store."""
    level: int
    """The level of the stage that read the record."""

    @property
    def origin(self) -> Origin:
        """Where the record was first read."""
        return self.envelope.origin if self.envelope else self.record.location


class Call(Struct, eq=False, gc=False):
    """One call of a handler or a fallback. It has one delivery, unless the handler takes batches."""

    id: int
    handler: str
    level: int
    """The ladder level that the call counts for. Under strict order, `main` reads records of any level."""
    ladder: Ladder
    deliveries: list[Delivery]


Faults = Sequence[Fault | None] | None
"""How a call ended: one entry for each of its deliveries, or `None` if all of them succeeded."""


class Forward(Struct, frozen=True, eq=False):
    """One try at writing a failed record to a retry topic or the DLQ."""

    id: int
    topic: str
    delivery: Delivery
    envelope: Envelope
    """The envelope that is written, which includes the latest failure."""
    headers: list[Header]
    """The producer's headers, followed by the envelope as a header block."""
    refusals: int
    """How many earlier tries the broker has refused."""
    error: BaseException | None = None
    """The exception behind a dead letter, if it was kept."""
