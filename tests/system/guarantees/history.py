"""What happened in a run, as the simulation and the chaos tests both record it.

A message is known by its `id`, which is unique to each produced record. `at` orders events; `clock` is the
latest time that the host's clock has shown, for a retry that was due stays due if the clock is set back.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

NEVER = float("inf")
FIRST_ATTEMPT = 0, 0
"""The `progress` of a record on its source topic."""


class Content(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: tuple


@dataclass
class Produced:
    id: object
    partition: int
    offset: int
    content: Content
    handlers: tuple = ("default",)
    identity: object = None
    """Records that share one are duplicates of each other."""
    compacted: bool = False


@dataclass
class Called:
    id: object
    handler: str
    attempt: int
    content: Content
    replica: object
    at: float
    clock: float
    replays: int = 0
    ended: float = NEVER
    succeeded: bool = False
    batch: object = None
    """Messages of one call share it."""
    fallback: bool = False
    outputs: int = 0
    """How many records it published."""
    deferred_for: float = 0


@dataclass
class Published:
    """A published record that Kafka stored. `number` is its place among its message's outputs."""

    id: object
    handler: str
    number: int
    at: float


@dataclass
class Forwarded:
    """A record that reached a level or, if it has no `due`, the DLQ."""

    id: object
    handler: str
    attempts: int
    content: Content
    at: float
    due: float | None
    block_size: int
    replays: int = 0
    forced: bool = False
    """Whether an operator has ordered it to run before its due time."""
    hops: int = 0
    """How many forwards lead from the source record to this one."""

    @property
    def progress(self):
        """It rises with each forward of a message. A deferral raises only the hops."""
        return self.attempts, self.hops


@dataclass
class Committed:
    """`covers` has, for each record covered, its message's id, its handler and its `progress`."""

    at: float
    covers: list


@dataclass
class History:
    ordering: str = "key"
    produced: dict = field(default_factory=dict)
    calls: list = field(default_factory=list)
    forwards: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    commits: list = field(default_factory=list)
    drops: dict = field(default_factory=dict)
    """(id, handler): when a rule dropped it."""
    marks: dict = field(default_factory=dict)
    """(identity, handler): from when until when the store was sure to hold its done mark."""
    least_waits: dict = field(default_factory=dict)
    """For retries in place, which have no record: the shortest wait before each attempt."""
    excesses: list = field(default_factory=list)
    """A line for each time that a stage held more in memory than its settings allow."""
    stalls: list = field(default_factory=list)
    """A partition, an offset, and since when that record could have run on a free worker."""
    overslept: list = field(default_factory=list)
    """A partition, the time of its next retry, and the later time at which its engine meant to wake."""
    superseded: list = field(default_factory=list)
    """An id, a handler, and when `ordering: latest` dropped that message."""
    holds: list = field(default_factory=list)
    """A line for each call that a pause, a limit or the adaptive breaker should have held back."""
    keeps_time: bool = False
    """Whether no fault could have repeated a call, outlived a lease, or moved a clock."""
