"""The work that the engine hands to other threads: handler calls, and records to write.

These are plain values. They hold no reference to the engine's state, so any thread may read them.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto

from msgspec import Struct

from redrive.core.model.envelope import Envelope
from redrive.core.model.failure import Fault
from redrive.core.model.ladder import Ladder
from redrive.core.model.plan import Names
from redrive.core.model.record import Header, Origin, Record, make_record
from redrive.core.util.error_text import without_values
from redrive.core.util.text import Mask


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


class Output(Struct, frozen=True, eq=False, gc=False):
    """One try at writing a record that a handler has published."""

    handler: str
    topic: str
    key: bytes | None
    value: bytes | None
    headers: list[Header]
    refusals: int = 0
    """How many earlier tries the broker has refused."""

    @property
    def size(self) -> int:
        """The memory that it takes, counted as for a record."""
        return make_record(self.topic, 0, 0, 0, self.key, self.value, self.headers).size

    def after(self, refusals: int) -> "Output":
        """The try that follows this many refusals."""
        return Output(self.handler, self.topic, self.key, self.value, self.headers, refusals)


class Refusal(Enum):
    """Why Kafka did not take an output."""

    INVALID = auto()
    """The record is too large, or breaks a rule of its topic."""
    NO_TOPIC = auto()
    """The topic does not exist, or the service may not write to it."""
    TEMPORARY = auto()


class Call(Struct, eq=False, gc=False):
    """One call of a handler or a fallback. It has one delivery, unless the handler takes batches."""

    id: int
    handler: str
    level: int
    """The level of the stage that makes the call."""
    ladder: Ladder
    names: Names
    deliveries: list[Delivery]
    # The worker fills in the rest while it makes the call. The engine reads it only afterwards.
    is_running: bool = False
    outputs: dict[Origin, list[Output]] | None = None
    """What the handler has published, by the location of the record for which it did."""
    output_ids: set[tuple[Origin, str, bytes | None]] | None = None
    """The idempotency keys that the handler has chosen, each with its record's location and its topic."""
    mask_for: Callable[[list[Record]], Mask] | None = None
    """Builds the mask for some records. The handler sets it when the call begins."""
    _mask: Mask | None = None

    def mask(self) -> Mask:
        """Return the function that hides the masked values of all the call's records in a text."""
        if self.mask_for is None:
            return without_values
        self._mask = self._mask or self.mask_for([delivery.record for delivery in self.deliveries])
        return self._mask

    def outputs_of(self, record: Record) -> list[Output]:
        """What the handler has published for one of the call's records."""
        return list(self.outputs.get(record.location, ())) if self.outputs else []


Faults = Sequence[Fault | None] | None
"""How a call ended: one entry for each of its deliveries, or `None` if all of them succeeded."""

Result = tuple[Call, Faults, float]
"""A call that has ended, with its faults and its duration in seconds."""


class Forward(Struct, frozen=True, eq=False):
    """One try at writing a record to a retry topic, the waiting topic or the DLQ."""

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
    partition: int = -1
    """Set only for a move to the waiting topic. Otherwise the producer chooses by the key."""
