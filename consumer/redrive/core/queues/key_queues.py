"""Orders jobs by key: each key has a queue, and only the first job of a queue may run."""

from collections import deque
from collections.abc import Callable
from itertools import islice, takewhile
from typing import Protocol

from msgspec import Struct

from redrive.core.buffer.partition import Partition
from redrive.core.model.envelope import Envelope
from redrive.core.model.plan import MAIN, Ordering
from redrive.core.model.record import Record
from redrive.core.queues.job import Job

# Every waiting job is an open offset, and about this many are sure to fit into a commit's metadata.
# `main` starts no new keys of a partition while that many of its jobs wait.
MAX_WAITING_JOBS = 1000


class Gate(Protocol):
    """Keeps the jobs of blocked keys from running on `main`. `Mover` describes each method."""

    def is_blocked(self, job: Job, handler: str) -> bool: ...

    def takes(self, job: Job, queues: "KeyQueues", previous: Job | None = None) -> bool: ...

    def move(self, job: Job, handler: str) -> None: ...


class Keys(Struct):
    """The queue of each key in one partition. Handlers that keep the order together have one of these."""

    first: dict[object, Job] = {}
    behind: dict[object, deque[Job]] = {}
    """The jobs behind the first, for the keys that have any. Most have none, and a deque is slow to make."""


class KeyQueues:
    """One handler's due jobs from one partition. `on_jobs` is called when `has_jobs` turns true.

    A new job joins its key's queue only when a call is wanted. Jobs therefore start in offset order, and
    a checkpoint has few open offsets, however many keys are in the buffer. With `shared` keys a job joins at
    once, because the handlers want their calls at different times.
    """

    def __init__(
        self,
        partition: Partition,
        handler: str,
        ordering: Ordering,
        on_jobs: Callable[["KeyQueues"], None],
        gate: Gate | None,
        shared: Keys | None,
    ) -> None:
        self.partition = partition
        self.handler = handler
        self._on_jobs = on_jobs
        self._gate = gate
        self._ready: deque[Job] = deque()  # jobs whose turn came when the job before them was released
        self._new: deque[Job] = deque()
        keys, self._is_shared = shared or Keys(), shared is not None
        self._first, self._behind = keys.first, keys.behind
        self._has_followers = ordering not in (Ordering.STRICT, Ordering.LATEST)
        self._by_key = ordering is not Ordering.NONE and ordering is not Ordering.PARTITION
        self._common_key = partition.id if ordering is Ordering.PARTITION else None

    @property
    def has_jobs(self) -> bool:
        """Whether a job is ready or new. Jobs behind the first of their key do not count."""
        return bool(self._ready or self._new)

    def add(self, record: Record, envelope: Envelope | None, identity: str | None, handler: str) -> Job:
        """Add a job, behind the earlier jobs of its key. The arguments are `Job`'s fields."""
        if not (self._new or self._ready):
            self._on_jobs(self)
        self._new.append(job := Job(self.partition, record, self, envelope, identity, handler=handler))
        if self._is_shared:
            self._join(job)
            job.is_new = True
        return job

    def add_all(self, records: list[Record]) -> list[Job]:
        """Add first attempts that have no identity. This is much quicker than calling `add` for each."""
        if records and not self.has_jobs:
            self._on_jobs(self)
        partition = self.partition
        self._new += (jobs := [Job(partition, record, self) for record in records])
        return jobs

    def take(self, wanted: int, into: deque[Job]) -> None:
        """Move up to `wanted` jobs whose turn has come to `into`."""
        ready, new, first = self._ready, self._new, self._first
        gate = self._active_gate()
        while ready and wanted:
            job = ready.popleft()
            if not (gate and gate.takes(job, self)):  # A replay may have blocked its key since its turn came.
                into.append(job)
                wanted -= 1
        if self._too_many_wait():
            return
        while new and wanted:
            job = new.popleft()
            if job.is_new:
                job.is_new = False
                if not self.is_first(job):
                    continue
            else:
                # This is `_join`, without the cost of a call for each record.
                job.key = key = job.record.key if self._by_key else self._common_key
                if key is not None and first.setdefault(key, job) is not job:
                    self._queue_behind(job)
                    continue
            if not (gate and gate.takes(job, self)):
                into.append(job)
                wanted -= 1
            elif self._too_many_wait():
                return

    def gate_takes(self, job: Job) -> bool:
        """Ask the gate again about a job that was taken. Returns whether its key is blocked by now."""
        return (gate := self._active_gate()) is not None and gate.takes(job, self)

    def make_ready(self, job: Job) -> None:
        """Let a job be taken that is the first of its key."""
        if not self.has_jobs:
            self._on_jobs(self)
        self._ready.append(job)

    def first_jobs(self) -> list[Job]:
        """Every job that could start without overtaking another of its key, oldest first."""
        jobs, keys, gate = list(self._ready), set(self._first), self._active_gate()
        for job in () if self._too_many_wait() else self._new:
            key = job.record.key if self._by_key else self._common_key
            if self.is_first(job) if job.is_new else key is None or key not in keys:
                keys.add(key)
                jobs.append(job)
        return [job for job in jobs if not gate.is_blocked(job, self.handler)] if gate else jobs

    def take_out_of_turn(self, job: Job) -> None:
        """Take one of the `first_jobs`, ahead of the others."""
        if job.key is not None and not job.is_new:
            self._ready.remove(job)
            return
        self._new.remove(job)
        job.is_new = False
        self._join(job)

    def jobs(self) -> list[Job]:
        """The jobs that have not been taken."""
        behind = (job for jobs in self._behind.values() for job in jobs)
        return [
            *self._ready,
            *self._new,
            *(job for job in behind if job.key_order is self and not job.is_new),
        ]

    def is_first(self, job: Job) -> bool:
        """Whether no earlier job of its key is still queued."""
        return job.key is None or self._first[job.key] is job

    def line_of(self, job: Job) -> list[Job]:
        """The first job of a key, and the jobs behind it."""
        return [job, *self._behind.get(job.key, ())]

    def release(self, job: Job) -> None:
        """Take a job out of its key's queue. If it was the first, the next one becomes ready."""
        key, job.key = job.key, None
        if key is None:
            return
        if (behind := self._behind.get(key)) is None:
            del self._first[key]
            return
        if self._first[key] is not job:
            successor = None
            behind.remove(job)
        else:
            successor = self._first[key] = behind.popleft()
        if not behind:
            del self._behind[key]
        if successor and not (successor.is_follower or successor.is_new or self.partition.is_revoked):
            successor.previous_queued_at, successor.slow_turns = job.queued_at, job.slow_turns
            queues = successor.key_order
            assert isinstance(queues, KeyQueues)
            if not ((gate := self._active_gate()) and gate.takes(successor, queues, job)):
                queues.make_ready(successor)

    def extract(self, is_chosen: Callable[[Job], bool]) -> list[Job]:
        """Remove and return the chosen jobs among those that have not been taken."""
        if self._is_shared:
            # A key's queue has other handlers' jobs too, so each job is given up only in its turn.
            jobs = extract(self._new, lambda job: self.is_first(job) and is_chosen(job))
            return extract(self._ready, is_chosen) + jobs
        behind = (job for jobs in self._behind.values() for job in jobs)
        queued = [job for job in behind if not job.is_follower and is_chosen(job)]
        new = extract(self._new, is_chosen)
        # They keep their places until they are released, so that no later job overtakes them.
        for job in new:
            self._join(job)
        for job in queued + new:
            job.is_follower = True
        # A ready job keeps its key's turn until it is released.
        return extract(self._ready, is_chosen) + new + queued

    def count_behind(self, job: Job) -> int:
        """How many later jobs of its key are queued."""
        return len(self._behind.get(job.key, ()))

    def count_excluded(self, job: Job) -> int:
        """How many later jobs of its key must wait for another batch than `job`'s."""
        return 0 if self._has_followers else self.count_behind(job)

    def count_followers(self, job: Job) -> int:
        """How many later jobs of its key may go into one batch with `job`.

        Under strict order none may, because they would overtake it if it failed. Under `latest` none
        may, because only one of them can have the key's lease.
        """
        return self.count_behind(job) if self._has_followers else 0

    def take_followers(self, job: Job, limit: int) -> list[Job]:
        """Up to `limit` of those jobs. They stay in the key's queue until they are released."""
        if not self.count_followers(job):
            return []
        followers = list(takewhile(lambda each: not each.is_follower, islice(self._behind[job.key], limit)))
        for follower in followers:
            follower.is_follower = True
        return followers

    def _join(self, job: Job) -> None:
        job.key = key = job.record.key if self._by_key else self._common_key
        if key is not None and self._first.setdefault(key, job) is not job:
            self._queue_behind(job)

    def _queue_behind(self, job: Job) -> None:
        if job.key not in self._behind:
            self._behind[job.key] = deque()
        self._behind[job.key].append(job)

    def _active_gate(self) -> Gate | None:
        blocked = self.partition.blocked
        return self._gate if blocked and blocked.may_block else None

    def _too_many_wait(self) -> bool:
        partition = self.partition
        return partition.level == MAIN and (partition.waiting_jobs >= MAX_WAITING_JOBS or partition.is_capped)


def extract(queue: deque[Job], is_chosen: Callable[[Job], bool]) -> list[Job]:
    """Remove the chosen jobs from a queue, and return them."""
    jobs, chosen = list(queue), list[Job]()
    queue.clear()
    for job in jobs:
        (chosen if is_chosen(job) else queue).append(job)
    return chosen
