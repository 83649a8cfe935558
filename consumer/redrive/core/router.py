"""Ends each job: settles it, or sends it on to a level or the DLQ."""

from random import Random

from redrive.core.envelope import Envelope
from redrive.core.failure import Fault
from redrive.core.forwarder import Forwarder
from redrive.core.job import Job
from redrive.core.ladder import Reason, Retry, route
from redrive.core.observer import Observer
from redrive.core.plan import Plan, Policy


class Router:
    def __init__(self, plan: Plan, forwarder: Forwarder, observer: Observer, rng: Random) -> None:
        self._names = plan.names
        self._forwarder = forwarder
        self._observer = observer
        self._rng = rng

    def settle(self, job: Job) -> None:
        if job.line:
            job.line.leave(job)
        job.partition.progress.finish(job.record)

    def failed(self, job: Job, policy: Policy, fault: Fault, now: float) -> None:
        if job.partition.gone:
            return  # its new owner runs it again
        envelope = self._envelope(job, policy.name).failed(fault.at(now), now)
        decision = route(
            fault,
            attempts=envelope.attempts,
            failing_for=now - envelope.first_failed / 1000,
            ladder=policy.ladder,
            now=now,
            rng=self._rng,
        )
        if isinstance(decision, Retry):
            topic = self._names.topic(decision.level, self._source(job, envelope))
            self._forward(job, topic, envelope.retrying(decision.due))
        else:
            self._dead_letter(job, envelope.dead(decision.reason, fault.stacktrace))

    def condemn(self, job: Job, handler: str, reason: Reason, fault: Fault, now: float) -> None:
        """Dead-letter a job without a call."""
        self._dead_letter(job, self._envelope(job, handler).noting(fault.at(now), now).dead(reason))

    def _dead_letter(self, job: Job, envelope: Envelope) -> None:
        self._forward(job, self._names.dlq(self._source(job, envelope)), envelope)

    def _forward(self, job: Job, topic: str, envelope: Envelope) -> None:
        self._observer.routed(job, envelope)
        self._forwarder.send(job, topic, envelope)

    def _envelope(self, job: Job, handler: str) -> Envelope:
        return job.envelope or Envelope(self._names.group, handler, job.record.place)

    def _source(self, job: Job, envelope: Envelope) -> str:
        return self._names.source(envelope.origin.topic, job.record.topic)
