"""The jobs that may start, for one handler on one level."""

import math
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Mapping

from msgspec import Struct

from redrive.core.buffer.partition import Partition
from redrive.core.model.envelope import Envelope
from redrive.core.model.plan import Batch, Plan, Policy
from redrive.core.model.record import Record
from redrive.core.queues.job import Job
from redrive.core.queues.key_queues import Gate, KeyQueues, Keys, extract
from redrive.core.util.timers import Timers


class CallState(Struct, eq=False):
    """The engine's own state for a call, from when its jobs are chosen until its result arrives."""

    queue: "ReadyQueue"
    jobs: list[Job]
    breaker_epoch: int = 0
    """The epoch in which the breaker admitted the call."""
    unanswered: int = 0
    """How many of its claims the store has yet to answer."""
    is_suspect: bool = False
    """Whether one of its messages may have crashed the process before."""
    is_cancelled: bool = False
    spends_attempt: bool = True
    """False for a failed probe whose message stays due."""
    has_replay: bool = False
    """Whether one of its records has a replay id."""
    tenant: str = ""
    share: str | None = None
    """Whose share of the workers it uses: its tenant's, or `None` for the one that failing tenants have."""
    started_at: float = 0.0


class ReadyQueue:
    """Takes jobs from each partition in turn, and groups them into calls.

    Handlers that keep the order of each key together get the same `shared` dict.
    """

    def __init__(self, policy: Policy, level: int, plan: Plan, shared: dict[Partition, Keys] | None) -> None:
        self.policy = policy
        self.level = level
        self._ordering = plan.ordering
        self._is_waiting_stage = level == plan.names.waiting
        self._shared = shared
        self._gate: Gate | None = None
        self._capacity = policy.concurrency * (policy.batch.size if policy.batch else 1)
        self._key_queues: dict[Partition, KeyQueues] = {}
        self._round_robin: deque[KeyQueues] = deque()  # exactly those that have jobs
        self._ready: deque[Job] = deque()
        self.batch_due = math.inf
        """When the ready jobs go as a batch, even if it is not full."""

    @property
    def has_jobs(self) -> bool:
        """Whether `take` may have anything to give."""
        return bool(self._ready or self._round_robin)

    def use_gate(self, gate: Gate) -> None:
        """Ask `gate` about each job whose turn has come. Call this before any job is added."""
        self._gate = gate

    def ask_gate_again(self, partition: Partition) -> None:
        """Give up the partition's ready jobs whose keys have been blocked since they were taken."""
        if key_queues := self._key_queues.get(partition):
            extract(self._ready, lambda job: job.partition is partition and key_queues.gate_takes(job))

    def add(
        self,
        partition: Partition,
        record: Record,
        envelope: Envelope | None,
        identity: str | None,
        handler: str = "",
    ) -> Job:
        """Queue a due record behind the earlier records of its key."""
        return self._key_queues_of(partition).add(record, envelope, identity, handler)

    def add_all(self, partition: Partition, records: list[Record]) -> list[Job]:
        """Queue first attempts that have no identity."""
        return self._key_queues_of(partition).add_all(records)

    def add_ready(self, job: Job) -> None:
        """Queue a job that already has its key's turn."""
        self._ready.append(job)

    def add_again(self, job: Job) -> None:
        """Queue a retry that has run again, behind all the others."""
        if job.key_order:
            job.key_order.release(job)
        if not job.partition.is_revoked:
            again = self.add(job.partition, job.record, job.envelope, job.identity)
            again.free_probes = job.free_probes + 1

    def take_oldest(self, partition: Partition) -> Job | None:
        """Remove the partition's next job whose turn has come."""
        jobs = deque(extract(self._ready, lambda job: job.partition is partition))
        if not jobs and (key_queues := self._key_queues.get(partition)) and key_queues.has_jobs:
            key_queues.take(1, jobs)
            if not key_queues.has_jobs:
                self._round_robin.remove(key_queues)
        oldest = jobs.popleft() if jobs else None
        self._ready.extendleft(reversed(jobs))
        return oldest

    def add_later(self, job: Job, time: float, timers: Timers) -> None:
        """Queue a job at `time`, unless its partition is revoked by then. It keeps its key's turn."""
        if not job.partition.is_revoked:
            job.partition.wait_started()
            timers.at(time, job.partition, self._end_wait, job)

    def put_back(self, job: Job) -> None:
        """Return a job that was taken and has not started. It is the next to be taken."""
        job.leave_batch()
        if job.is_first_of_key:
            self._ready.appendleft(job)

    def take(self, limit: int, now: float) -> list[CallState]:
        """Remove up to `limit` calls' worth of jobs."""
        if batch := self.policy.batch:
            calls: list[CallState] = []
            while len(calls) < limit and (jobs := self._take_batch(batch, now)):
                calls.append(CallState(self, jobs))
            return calls
        self._fill(limit)
        ready = self._ready
        return [CallState(self, [ready.popleft()]) for _ in range(min(limit, len(ready)))]

    def take_next(self) -> CallState | None:
        """Remove the next job, as a call of its own even if the handler takes batches."""
        self._fill(1)
        return CallState(self, [self._ready.popleft()]) if self._ready else None

    def first_jobs(self) -> list[list[Job]]:
        """The jobs that could start without overtaking another of their key: a list for each partition."""
        by_partition = defaultdict[Partition, list[Job]](list)
        for job in self._ready:
            by_partition[job.partition].append(job)
        for key_queues in self._round_robin:
            by_partition[key_queues.partition] += key_queues.first_jobs()
        return [jobs for jobs in by_partition.values() if jobs]

    def take_out_of_turn(self, job: Job) -> CallState | None:
        """Remove one of the `first_jobs`, as a call of its own."""
        if job in self._ready:
            self._ready.remove(job)
        else:
            key_queues = self._key_queues[job.partition]
            key_queues.take_out_of_turn(job)
            if not key_queues.has_jobs:
                self._round_robin.remove(key_queues)
        return CallState(self, [job])

    def jobs(self) -> list[Job]:
        """The jobs that have not been taken."""
        return [*self._ready, *(job for each in self._key_queues.values() for job in each.jobs())]

    def extract(self, partition: Partition, is_chosen: Callable[[Job], bool]) -> list[Job]:
        """Remove and return a partition's chosen jobs, among those that are not in a call yet."""
        jobs = extract(self._ready, lambda job: job.partition is partition and is_chosen(job))
        if key_queues := self._key_queues.get(partition):
            jobs += key_queues.extract(is_chosen)
        self._round_robin = deque(each for each in self._round_robin if each.has_jobs)
        return jobs

    def extract_held(self, partition: Partition, is_chosen: Callable[[Job], bool]) -> list[Job]:
        """Like `extract`, among the jobs that are held although their handler is not."""
        return []

    def forget_revoked(self) -> None:
        """Drop the jobs of revoked partitions. Their next owner reads them again."""
        extract(self._ready, lambda job: job.partition.is_revoked)
        self._round_robin = deque(each for each in self._round_robin if not each.partition.is_revoked)
        if self._shared is not None:
            for partition in [each for each in self._shared if each.is_revoked]:
                del self._shared[partition]
        self._key_queues = {
            partition: each for partition, each in self._key_queues.items() if not partition.is_revoked
        }

    def _end_wait(self, job: Job) -> None:
        job.partition.wait_ended()
        self.add_ready(job)

    def _key_queues_of(self, partition: Partition) -> KeyQueues:
        key_queues = self._key_queues.get(partition)
        if key_queues is None:
            keys = None if self._shared is None else self._shared.setdefault(partition, Keys())
            key_queues = KeyQueues(
                partition, self.policy.name, self._ordering, self._enlist, self._gate, keys
            )
            self._key_queues[partition] = key_queues
        return key_queues

    def _enlist(self, key_queues: KeyQueues) -> None:
        self._round_robin.append(key_queues)

    def _fill(self, wanted: int) -> None:
        """Take jobs from the partitions until `wanted` are ready.

        Each partition first gets up to an equal part of the handler's capacity. Without that, a partition
        whose calls are slow would end up with every worker. What is left goes to any partition.
        """
        ready, round_robin = self._ready, self._round_robin
        fair_part = -(-self._capacity // (len(round_robin) or 1))
        for part in (fair_part, sys.maxsize):
            for _ in range(len(round_robin)):
                if (missing := wanted - len(ready)) <= 0:
                    return
                key_queues = round_robin.popleft()
                if (allowed := part - key_queues.partition.in_flight) > 0:
                    key_queues.take(min(missing, allowed), ready)
                if key_queues.has_jobs:
                    round_robin.append(key_queues)

    def _take_batch(self, batch: Batch, now: float) -> list[Job]:
        self._fill(batch.size)
        ready, jobs = self._ready, list[Job]()
        self.batch_due = min(self.batch_due, now + batch.wait) if ready else math.inf
        if now < self.batch_due and self._may_grow(batch):
            return jobs
        while ready and len(jobs) < batch.size:
            jobs.append(job := ready.popleft())
            if job.key is not None and (key_queues := self._key_queues.get(job.partition)):
                jobs += key_queues.take_followers(job, batch.size - len(jobs))
        if not ready:
            self.batch_due = math.inf
        return jobs

    def _may_grow(self, batch: Batch) -> bool:
        """Whether waiting could make the batch larger.

        It cannot, if most of what arrives is behind the batch's own keys and may not join it. In the waiting
        stage, a key's next record arrives only after the call.
        """
        ready, known = self._ready, self._key_queues
        if len(ready) >= batch.size or self._is_waiting_stage:
            return False
        jobs = [(known[job.partition], job) for job in ready if job.partition in known]
        if sum(queues.count_excluded(job) for queues, job in jobs) >= max(len(ready), 2):
            return False
        return len(ready) + sum(queues.count_followers(job) for queues, job in jobs) < batch.size


ReadyQueues = Mapping[str, list[ReadyQueue]]
"""Every ready queue, by the name of its handler or fallback, and then by level."""
