"""Orders jobs by key: each key has a queue, and only the first job of a queue may run."""

from collections import deque
from collections.abc import Callable
from itertools import islice

from redrive.core.buffer.partition import Partition
from redrive.core.buffer.spill import Spilled
from redrive.core.model.envelope import Envelope
from redrive.core.model.plan import MAIN, Ordering
from redrive.core.model.record import Record
from redrive.core.queues.job import Job

# Every waiting job is an open offset, and about this many are sure to fit into a commit's metadata.
# `main` starts no new keys of a partition while that many of its jobs wait.
MAX_WAITING_JOBS = 1000
# The jobs behind a blocked key are spilled in groups of at most this many jobs and about this many bytes.
# The job before each group stays in memory. It has the group's slot, and stands for it in the checkpoint.
_MAX_JOBS_PER_SLOT = 50
_MAX_BYTES_PER_SLOT = 1 << 20


class KeyQueues:
    """One handler's due jobs from one partition. `on_jobs` is called when `has_jobs` turns true.

    A new job joins its key's queue only when a call is wanted. Jobs therefore start in offset order, and
    a checkpoint has few open offsets, however many keys are in the buffer.
    """

    def __init__(
        self, partition: Partition, ordering: Ordering, on_jobs: Callable[["KeyQueues"], None]
    ) -> None:
        self.partition = partition
        self._on_jobs = on_jobs
        self._ready: deque[Job] = deque()  # jobs whose turn came when the job before them was released
        self._new: deque[Job] = deque()
        self._first: dict[object, Job] = {}  # by key
        # The jobs behind the first, for the keys that have any. Most have none, and a deque is slow to make.
        self._behind: dict[object, deque[Job]] = {}
        self._strict = ordering is Ordering.STRICT
        self._has_followers = ordering not in (Ordering.STRICT, Ordering.LATEST)
        self._by_key = ordering is not Ordering.NONE and ordering is not Ordering.PARTITION
        self._common_key = partition.id if ordering is Ordering.PARTITION else None
        if self._strict and partition.id.level == MAIN:
            partition.when_full(self._spill_blocked_keys)

    @property
    def has_jobs(self) -> bool:
        """Whether a job is ready or new. Jobs behind the first of their key do not count."""
        return bool(self._ready or self._new)

    def add(self, record: Record, envelope: Envelope | None, identity: str | None, handler: str) -> None:
        """Add a job, behind the earlier jobs of its key. The arguments are `Job`'s fields."""
        if not (self._new or self._ready):
            self._on_jobs(self)
        self._new.append(Job(self.partition, record, self, envelope, identity, handler=handler))

    def add_all(self, records: list[Record]) -> None:
        """Add first attempts that have no identity. This is much quicker than calling `add` for each."""
        if records and not self.has_jobs:
            self._on_jobs(self)
        partition = self.partition
        self._new += [Job(partition, record, self) for record in records]

    def take(self, wanted: int, into: deque[Job]) -> None:
        """Move up to `wanted` jobs whose turn has come to `into`."""
        ready, new, first = self._ready, self._new, self._first
        while ready and wanted:
            into.append(ready.popleft())
            wanted -= 1
        if self._too_many_wait():
            return
        while new and wanted:
            job = new.popleft()
            job.key = key = job.record.key if self._by_key else self._common_key
            if key is not None and first.setdefault(key, job) is not job:
                if key not in self._behind:
                    self._behind[key] = deque()
                self._behind[key].append(job)
                continue
            into.append(job)
            wanted -= 1

    def first_jobs(self) -> list[Job]:
        """Every job that could start without overtaking another of its key, oldest first."""
        jobs, keys = list(self._ready), set(self._first)
        for job in () if self._too_many_wait() else self._new:
            key = job.record.key if self._by_key else self._common_key
            if key is None or key not in keys:
                keys.add(key)
                jobs.append(job)
        return jobs

    def take_out_of_turn(self, job: Job) -> None:
        """Take one of the `first_jobs`, ahead of the others."""
        if job.key is not None:
            self._ready.remove(job)
            return
        self._new.remove(job)
        job.key = job.record.key if self._by_key else self._common_key
        if job.key is not None:
            self._first[job.key] = job

    def count(self) -> int:
        """How many jobs have not been taken."""
        return len(self._ready) + len(self._new) + sum(map(len, self._behind.values()))

    def is_first(self, job: Job) -> bool:
        """Whether no earlier job of its key is still queued."""
        return job.key is None or self._first[job.key] is job

    def release(self, job: Job) -> None:
        """Take a job out of its key's queue. If it was the first, the next one becomes ready."""
        key, job.key = job.key, None
        if key is None:
            return
        if (behind := self._behind.get(key)) is None:
            del self._first[key]
            return
        if self._first[key] is not job:
            behind.remove(job)
        else:
            successor = self._first[key] = behind.popleft()
            if not successor.is_follower and not self.partition.is_revoked:
                if not self.has_jobs:
                    self._on_jobs(self)
                self._ready.append(successor)
        if not behind:
            del self._behind[key]

    def extract(self, is_chosen: Callable[[Job], bool]) -> list[Job]:
        """Remove and return the chosen jobs among those that have not been taken."""
        jobs = extract(self._new, is_chosen)
        for behind in self._behind.values():
            jobs += extract(behind, lambda job: not job.is_follower and is_chosen(job))
        self._behind = {key: behind for key, behind in self._behind.items() if behind}
        for job in jobs:
            job.key = None
        # A ready job keeps its key's turn until it is released.
        return extract(self._ready, is_chosen) + jobs

    def count_followers(self, job: Job) -> int:
        """How many later jobs of its key may go into one batch with `job`.

        Under strict order none may, because they would overtake it if it failed. Under `latest` none
        may, because only one of them can have the key's lease.
        """
        return len(self._behind.get(job.key, ())) if self._has_followers else 0

    def take_followers(self, job: Job, limit: int) -> list[Job]:
        """Up to `limit` of those jobs. They stay in the key's queue until they are released."""
        if not self.count_followers(job):
            return []
        followers = list(islice(self._behind[job.key], limit))
        for follower in followers:
            follower.is_follower = True
        return followers

    def load_spilled(self, job: Job) -> bool:
        """Load the jobs that were spilled behind `job`, the first of its key. False if they are lost."""
        loaded = self.partition.spill.load(job.spill_slot)
        if loaded is None:
            return False
        self._behind.setdefault(job.key, deque()).extendleft(
            Job(self.partition, record, self, identity=identity, key=job.key, handler=job.handler)
            for record, identity in reversed(loaded)
        )
        job.spill_slot = 0
        return True

    def _too_many_wait(self) -> bool:
        return self.partition.waiting_jobs >= MAX_WAITING_JOBS and self.partition.id.level == MAIN

    def _spill_blocked_keys(self) -> None:
        for key, behind in list(self._behind.items()):
            # On `main`, a job has an envelope only while it retries in place.
            if self._first[key].envelope:
                behind.appendleft(self._first[key])
                self._spill_tail(behind)
                behind.popleft()
                if not behind:
                    del self._behind[key]

    def _spill_tail(self, queue: deque[Job]) -> None:
        """Spill the jobs that have joined the queue since the last time, apart from those that hold slots."""
        tail: list[Job] = []
        while len(queue) > 1 and not queue[-1].spill_slot:
            tail.append(queue.pop())
        spill, tracker = self.partition.spill, self.partition.tracker
        holders, slots = [queue[-1]], [queue[-1].spill_slot or spill.new_slot()]
        additions: dict[int, list[Spilled]] = {}
        for job in reversed(tail):
            added = additions.get(slots[-1], [])
            count = spill.count_in(slots[-1]) + len(added)
            size = spill.bytes_in(slots[-1]) + sum(record.size for record, _ in added)
            is_full = count >= _MAX_JOBS_PER_SLOT or size >= _MAX_BYTES_PER_SLOT
            # A record that another handler still needs must stay in memory.
            if is_full or tracker.is_shared(job.record):
                holders.append(job)
                slots.append(spill.new_slot())
            else:
                additions[slots[-1]] = [*added, (job.record, job.identity)]
        if not spill.save(additions):
            queue.extend(reversed(tail))
            return
        queue.extend(holders[1:])
        for holder, slot in zip(holders, slots, strict=True):
            holder.spill_slot = slot if spill.count_in(slot) else 0


def extract(queue: deque[Job], is_chosen: Callable[[Job], bool]) -> list[Job]:
    """Remove the chosen jobs from a queue, and return them."""
    jobs, chosen = list(queue), list[Job]()
    queue.clear()
    for job in jobs:
        (chosen if is_chosen(job) else queue).append(job)
    return chosen
