"""The units of work that the engine hands out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from redrive.core.buffer.partition import Partition
from redrive.core.model.envelope import Envelope
from redrive.core.model.failure import Fault
from redrive.core.model.record import Header, Record
from redrive.core.model.store import GRANTED, Answer
from redrive.core.stored.header_block import write_block

if TYPE_CHECKING:
    from redrive.core.queues.key_queues import KeyQueues
    from redrive.core.queues.ready_queue import ReadyQueue


class Claim(Struct, eq=False):
    """A job's hold on its identity in the store."""

    name: str
    token: str
    answer: Answer = GRANTED
    valid_until: float = 0.0
    unanswered: int = 0
    pause: float = 0.025
    """How long the job last waited for someone else's claim."""


class Job(Struct, eq=False):
    """One record for one handler, from the time that it is due until it is settled."""

    partition: Partition
    record: Record
    """With the producer's headers alone."""
    line: KeyQueues | None = None
    envelope: Envelope | None = None
    identity: str | None = None
    """What the idempotency key selects: empty if nothing, `None` if there is no store."""
    claim: Claim | None = None
    lane: object = None
    """What the job takes turns by, while it is in a lane."""
    following: bool = False
    """Whether it went into a batch behind an earlier job of its lane."""
    behind: int = 0
    """The slot in which the next jobs of its lane are stowed."""

    def settle(self) -> None:
        if self.line:
            # In the checkpoint this job stands for those behind it, so it may finish only once they are back.
            if self.behind and not self.line.unstow(self):
                return
            self.line.leave(self)
        self.partition.progress.finish(self.record)


class Call(Struct, eq=False):
    """One call of a handler."""

    station: ReadyQueue
    jobs: list[Job]
    epoch: int = 0
    """That of the breaker which admitted it."""
    unanswered: int = 0
    suspect: bool = False


Faults = Sequence[Fault | None] | None
"""How a call ended: an entry for each of its jobs, or `None` if all succeeded."""


class Forward(Struct, eq=False):
    """A record to write to a level or the DLQ. Its job is unfinished until the broker acknowledges it."""

    job: Job
    topic: str
    envelope: Envelope
    refusals: int = 0

    @property
    def headers(self) -> list[Header]:
        return [*self.job.record.headers, *write_block(self.envelope)]
