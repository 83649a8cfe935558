"""Sees each forward through to the broker's acknowledgement."""

import math
from collections import deque

from redrive.core.model.envelope import Envelope
from redrive.core.queues.job import Forward, Job
from redrive.core.util.rate_limiter import RateLimiter
from redrive.core.util.timers import Timers

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0


class Forwarder:
    def __init__(self, timers: Timers, dlq_rate_limit: float | None) -> None:
        self._limiter = RateLimiter(dlq_rate_limit) if dlq_rate_limit else None
        self._limited: deque[Forward] = deque()
        self._timers = timers
        self._outgoing: list[Forward] = []

    @property
    def next_step(self) -> float:
        return self._limiter.free_at if self._limiter and self._limited else math.inf

    def send(self, job: Job, topic: str, envelope: Envelope) -> None:
        job.partition.held += 1
        forward = Forward(job, topic, envelope)
        if self._limiter and envelope.reason:
            self._limited.append(forward)
        else:
            self._dispatch(forward)

    def take(self, now: float) -> list[Forward]:
        while self._limited and self._limiter and self._limiter.allowance(now):
            forward = self._limited.popleft()
            if not forward.job.partition.gone:
                self._limiter.spend(1)
                self._dispatch(forward)
        outgoing, self._outgoing = self._outgoing, []
        return outgoing

    def acknowledged(self, forward: Forward) -> None:
        forward.job.partition.busy -= 1
        forward.job.partition.held -= 1

    def refused(self, forward: Forward, now: float, *, too_large: bool) -> None:
        partition = forward.job.partition
        partition.busy -= 1
        # The first try shares a batch, whose size may be another record's fault. Later ones go alone.
        if too_large and forward.refusals:
            forward.envelope = forward.envelope.minimized()
        pause = min(_FIRST_PAUSE * 2 ** min(forward.refusals, 10), _LONGEST_PAUSE)
        forward.refusals += 1
        if not partition.leaving:
            self._timers.at(now + pause, partition, self._dispatch, forward)

    def _dispatch(self, forward: Forward) -> None:
        forward.job.partition.busy += 1
        self._outgoing.append(forward)
