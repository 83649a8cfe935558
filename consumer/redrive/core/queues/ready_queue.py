"""Where one handler's jobs of one stage queue for a call."""

import math
from collections import deque
from collections.abc import Callable

from redrive.core.buffer.partition import Partition
from redrive.core.model.plan import Batch, Ordering, Policy
from redrive.core.queues.job import Call, Job
from redrive.core.queues.key_queues import KeyQueues, extract


class ReadyQueue:
    def __init__(self, policy: Policy, level: int, ordering: Ordering) -> None:
        self.policy = policy
        self.level = level
        self.rota: deque[KeyQueues] = deque()
        """The lines that have fresh jobs."""
        self.ready: deque[Job] = deque()
        """Jobs whose turn has come."""
        self.claimed: deque[Call] = deque()
        """Calls that the idempotency store has granted."""
        self.batch_due = math.inf
        """When the ready jobs go as a batch, full or not."""
        self.batch_size = policy.batch.size if policy.batch else 1
        self._lines: dict[Partition, KeyQueues] = {}
        self._ordering = ordering

    @property
    def queued(self) -> int:
        return len(self.ready) + sum(len(line.fresh) for line in self.rota)

    def line(self, partition: Partition) -> KeyQueues:
        """The line for a partition's next jobs."""
        line = self._lines.get(partition)
        if line is None:
            line = self._lines[partition] = KeyQueues(partition, self._ordering, self.ready)
        if line not in self.rota:
            self.rota.append(line)
        return line

    def take(self, most: int, now: float) -> list[Call]:
        if batch := self.policy.batch:
            calls: list[Call] = []
            while len(calls) < most and (jobs := self._gather(batch, now)):
                calls.append(Call(self, jobs))
            return calls
        self._fill(most)
        ready = self.ready
        return [Call(self, [ready.popleft()]) for _ in range(min(most, len(ready)))]

    def extract(self, partition: Partition, chosen: Callable[[Job], bool]) -> list[Job]:
        """Take out the chosen jobs of a partition that have yet to be given to a call."""
        line = self._lines.get(partition)
        if line is None:
            return []
        return extract(self.ready, lambda job: job.line is line and chosen(job)) + line.extract(chosen)

    def withdraw(self) -> None:
        """Forget the jobs of partitions that are leaving."""
        extract(self.ready, lambda job: job.partition.leaving)
        self.rota = deque(line for line in self.rota if not line.partition.leaving)
        self._lines = {partition: line for partition, line in self._lines.items() if not partition.leaving}

    def _gather(self, batch: Batch, now: float) -> list[Job]:
        self._fill(batch.size)
        ready, jobs = self.ready, list[Job]()
        self.batch_due = min(self.batch_due, now + batch.wait) if ready else math.inf
        if now < self.batch_due and len(ready) < batch.size and self._with_followers() < batch.size:
            return jobs
        while ready and len(jobs) < batch.size:
            jobs.append(job := ready.popleft())
            if job.lane is not None and job.line:
                jobs += job.line.take_followers(job, batch.size - len(jobs))
        if not ready:
            self.batch_due = math.inf
        return jobs

    def _with_followers(self) -> int:
        return sum(1 + job.line.followers(job) for job in self.ready if job.line)

    def _fill(self, wanted: int) -> None:
        for _ in range(len(self.rota)):
            if len(self.ready) >= wanted:
                return
            line = self.rota.popleft()
            line.advance(wanted - len(self.ready))
            if line.fresh:
                self.rota.append(line)
