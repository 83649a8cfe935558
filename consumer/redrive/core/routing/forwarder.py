"""Writes failed records to retry topics and the DLQ, and tries again until the broker acknowledges."""

import math
from collections import OrderedDict, deque
from itertools import count

from msgspec import Struct

from redrive.core.buffer.partition import Partition
from redrive.core.model.envelope import Envelope
from redrive.core.model.plan import Ordering, Plan
from redrive.core.model.work import Forward
from redrive.core.queues.job import Job
from redrive.core.stored.header_writer import with_block
from redrive.core.util.rate_limiter import RateLimiter
from redrive.core.util.timers import Timers

_FIRST_RETRY_DELAY = 0.1
_MAX_RETRY_DELAY = 10.0


def retry_delay(refusals: int) -> float:
    """How long to wait before writing again, after a refusal that followed this many earlier ones."""
    return min(_FIRST_RETRY_DELAY * float(2 ** min(refusals, 10)), _MAX_RETRY_DELAY)


class _PendingForward(Struct, eq=False):
    job: Job
    topic: str
    envelope: Envelope
    partition: int
    refusals: int = 0


class Forwarder:
    """A job stays unfinished until its forward is acknowledged, so a crash cannot lose its record."""

    def __init__(self, plan: Plan, timers: Timers) -> None:
        self._strict = plan.ordering is Ordering.STRICT
        self._dlq_limiter = RateLimiter(plan.dlq.rate_limit) if plan.dlq.rate_limit else None
        self._timers = timers
        self._ids = count()
        # The partitions take turns, so that one with many dead letters does not hold up the others.
        self._rate_limited: OrderedDict[Partition, deque[_PendingForward]] = OrderedDict()
        self._outgoing: list[_PendingForward] = []
        self._unanswered: dict[int, _PendingForward] = {}

    @property
    def next_step(self) -> float:
        """When the DLQ's rate limit lets the next dead letter through."""
        return self._dlq_limiter.free_at if self._dlq_limiter and self._rate_limited else math.inf

    def send(self, job: Job, topic: str, envelope: Envelope, partition: int = -1) -> None:
        """Write the job's record to `topic`, with `envelope` as its block. A move has a `partition`."""
        job.partition.wait_started()
        pending = _PendingForward(job, topic, envelope, partition)
        if self._dlq_limiter and envelope.reason:
            self._rate_limited.setdefault(job.partition, deque()).append(pending)
        else:
            self._dispatch(pending)

    def take(self, now: float) -> list[Forward]:
        """The forwards to hand to the producer now."""
        while self._rate_limited and self._dlq_limiter and self._dlq_limiter.allowance(now):
            partition, queue = self._rate_limited.popitem(last=False)
            if not partition.is_closed:
                self._dlq_limiter.spend(1)
                self._dispatch(queue.popleft())
                if queue:
                    self._rate_limited[partition] = queue
        if not self._outgoing:
            return []
        outgoing, self._outgoing = self._outgoing, []
        # The next owner of a closed partition repeats the work, and a copy could arrive after newer messages.
        return [self._forward(each) for each in outgoing if not each.job.partition.is_closed]

    def acknowledged(self, forward: Forward) -> None:
        """The broker has stored the record, so its job is finished."""
        job = self._unanswered.pop(forward.id).job
        job.partition.work_ended()
        job.partition.wait_ended()
        if blocked := job.partition.blocked:
            blocked.forwarded(forward.envelope, job.record.key, forward.partition)
        job.finish()

    def refused(self, forward: Forward, now: float, *, too_large: bool) -> None:
        """The write has failed. Try it again after a delay that doubles each time."""
        pending = self._unanswered.pop(forward.id)
        partition = pending.job.partition
        partition.work_ended()
        # The first try shares a batch, which another record may have made too large. Later tries go alone.
        if too_large and pending.refusals:
            pending.envelope = pending.envelope.minimized()
        delay = retry_delay(pending.refusals)
        pending.refusals += 1
        if not partition.is_revoked:
            self._timers.at(now + delay, partition, self._dispatch, pending)
        # The broker may refuse for a long time, so later records of the key go on if the ordering allows.
        if not self._strict and pending.partition < 0:
            pending.job.release_key()

    def _dispatch(self, pending: _PendingForward) -> None:
        pending.job.partition.work_started()
        self._outgoing.append(pending)

    def _forward(self, pending: _PendingForward) -> Forward:
        job, envelope, id = pending.job, pending.envelope, next(self._ids)
        self._unanswered[id] = pending
        headers = with_block(job.record.headers, envelope)
        return Forward(
            id, pending.topic, job.delivery, envelope, headers, pending.refusals, job.error, pending.partition
        )
