"""The engine's unit of work: one record for one handler."""

import math
from typing import Protocol

from msgspec import Struct

from redrive.core.buffer.partition import Partition
from redrive.core.model.envelope import Envelope
from redrive.core.model.record import Record
from redrive.core.model.store import GRANTED, Answer, ClaimState
from redrive.core.model.work import Delivery


class Claim(Struct, eq=False):
    """A job's claim on its identity or on its key, in the idempotency store. `Leases` keeps it up to date."""

    name: str
    token: str
    position: str = ""
    """For a key's lease, the note that says where the record is. It is empty for a claim on an identity."""
    content: str = ""
    """A hash of the record's key and value, if the same id with other content is a conflict."""
    order: tuple[str, str] | None = None
    """Under strict order, the name and the note for the requests about the order of the record's key."""
    is_rerun: bool = False
    """Whether the message is done, and runs again because an older one of its key has succeeded since."""
    answer: Answer = GRANTED
    objections: tuple[ClaimState, ...] = ()
    """What the checks that went with the latest request have answered, other than `GRANTED`."""
    valid_until: float = 0.0
    unanswered: int = 0
    """How many requests for this claim the store has yet to answer."""
    retry_delay: float = 0.025
    """How long the job last waited because another process held the claim."""


class KeyOrder(Protocol):
    """What a job needs from the queues that order it by key. `KeyQueues` describes each method."""

    def is_first(self, job: "Job") -> bool: ...
    def release(self, job: "Job") -> None: ...


class Job(Struct, eq=False):
    """One record for one handler, from the time that it is due until it is finished."""

    partition: Partition
    record: Record
    key_order: KeyOrder | None = None
    envelope: Envelope | None = None
    identity: str | None = None
    claim: Claim | None = None
    key_lease: Claim | None = None
    """Used only under `ordering: latest`, for a record that has a key."""
    error: BaseException | None = None
    """The exception of the handler's last attempt, if it was kept."""
    key: object = None
    """The key of the queue that the job is in, or `None` if it is in none."""
    is_follower: bool = False
    """Whether the job left for a batch or the DLQ before its key's turn, and keeps its place in the queue."""
    handler: str = ""
    """The handler's name, if the partition tracks each handler's offsets."""
    free_probes: int = 0
    """How often it has failed as a breaker's probe, and spent no attempt."""
    is_new: bool = False
    """Whether it joined a key queue that handlers share, and its own handler has yet to come to it."""
    moving_since: float | None = None
    """If it is moved to the waiting topic, when its key's present run of moves began."""
    tenant: str = ""
    queued_at: float = 0.0
    """If its handler has tenants, when it was taken from its key's queue."""
    previous_queued_at: float = 0.0
    """The same for the job of its key that it waited behind."""
    slow_turns: int = 0
    """How many jobs of its key in a row, just before it, were slow."""

    @property
    def delivery(self) -> Delivery:
        """The job as a plain value, which may leave the engine."""
        return Delivery(self.record, self.envelope, self.identity, self.partition.level)

    @property
    def attempts(self) -> int:
        """How many of its attempts have failed."""
        return self.envelope.attempts if self.envelope else 0

    @property
    def is_deferred(self) -> bool:
        """Whether its last call deferred it."""
        return self.envelope is not None and len(self.envelope.history) < len(self.envelope.failures)

    @property
    def is_first_of_key(self) -> bool:
        """Whether no earlier job of its key is still queued."""
        return self.key_order is None or self.key_order.is_first(self)

    def arrived_at(self, now: float) -> float:
        """When a retry's message reached the service."""
        assert self.envelope is not None
        return min(
            self.envelope.origin.timestamp / 1000, (self.envelope.first_failed or math.inf) / 1000, now
        )

    def leave_batch(self) -> None:
        """Wait in the key's queue again, for a turn of its own."""
        self.is_follower = False

    def release_key(self) -> None:
        """Let the next job of the key run, although this one is not finished."""
        if self.key_order:
            self.partition.tracker.allow_overtaking()
            self.key_order.release(self)

    def finish(self) -> None:
        """Let the next job of the key run, and let the next commit cover this one."""
        if key_order := self.key_order:
            key_order.release(self)
        if self.handler:
            self.partition.tracker.handlers.finish(self.handler, self.record.offset)
        self.partition.tracker.finish(self.record)
