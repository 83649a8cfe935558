"""Sends a failed job on: to a level, to a retry in place, or to its end."""

from collections.abc import Mapping
from random import Random

from msgspec.structs import replace

from redrive.core.model.envelope import Envelope
from redrive.core.model.failure import Fault
from redrive.core.model.hooks import Hooks
from redrive.core.model.ladder import Reason, Retry, route
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Ordering, Plan, Policy
from redrive.core.queues.job import Job
from redrive.core.queues.ready_queue import ReadyQueue
from redrive.core.queues.wait_in_place import park
from redrive.core.routing.forwarder import Forwarder
from redrive.core.routing.give_up import GiveUp
from redrive.core.routing.retry_note import RetryState, retry_state_in
from redrive.core.util.timers import Timers


class Router:
    def __init__(
        self,
        plan: Plan,
        hooks: Hooks,
        stations: Mapping[str, list[ReadyQueue]],
        forwarder: Forwarder,
        timers: Timers,
        observer: Observer,
        rng: Random,
    ) -> None:
        self._names = plan.names
        self._strict = plan.ordering is Ordering.STRICT
        self._stations = stations
        self._forwarder = forwarder
        self._endings = GiveUp(plan, hooks, stations, forwarder, observer)
        self._timers = timers
        self._observer = observer
        self._rng = rng

    def failed(self, job: Job, policy: Policy, fault: Fault, now: float) -> RetryState | None:
        """Returns how far the job has come, if it retries in place."""
        if policy.fallback_for:
            self._endings.fallback_failed(job, policy, fault)
            return None
        envelope = self._envelope(job, policy.name).failed(fault.at(now), now)
        decision = route(
            fault,
            attempts=envelope.attempts,
            failing_for=now - envelope.first_failed / 1000,
            ladder=policy.ladder,
            now=now,
            rng=self._rng,
        )
        if not isinstance(decision, Retry):
            self._endings.give_up(job, policy, envelope.dead(decision.reason, fault.stacktrace))
            return None
        envelope = envelope.retrying(decision.due)
        self._observer.routed(job, envelope, decision.level)
        if self._strict and job.partition.id.level == MAIN:
            self._retry_in_place(job, envelope, decision)
            place = job.record.partition, job.record.offset
            return RetryState(*place, envelope.attempts, envelope.first_failed, decision.level, decision.due)
        source = self._names.source(envelope.origin.topic, job.record.topic)
        self._forwarder.send(job, self._names.topic(decision.level, source), envelope)
        return None

    def condemn(self, job: Job, handler: str, reason: Reason, fault: Fault, now: float) -> None:
        """Dead-letter a job without a call, whatever the DLQ rules say."""
        self._endings.dead_letter(
            job, self._envelope(job, handler).with_failure(fault.at(now), now).dead(reason)
        )

    def give_up_on_order(self, job: Job) -> None:
        """The dead letter keeps the retry's own last failure."""
        assert job.envelope is not None
        self._endings.dead_letter(job, job.envelope.dead(Reason.OPERATOR))

    def stalled(self, job: Job) -> None:
        """The job's forward was refused. That may last, so its key goes on if it may be overtaken."""
        if job.line and not self._strict:
            job.line.leave(job)

    def resume(self, job: Job, station: ReadyQueue, note: str) -> bool:
        """Take up the retries in place that another owner began, if the note is about this job."""
        climb = retry_state_in(note, job.record)
        if not self._strict or job.envelope or not climb:
            return False
        fresh = self._envelope(job, station.policy.name)
        envelope = replace(fresh, attempts=climb.attempts, first_failed=climb.first_failed, due=climb.due)
        self._retry_in_place(job, envelope, Retry(min(climb.level, len(self._names.suffixes)), climb.due))
        return True

    def _retry_in_place(self, job: Job, envelope: Envelope, retry: Retry) -> None:
        job.envelope = envelope
        park(job, self._stations[envelope.handler][retry.level], retry.due / 1000, self._timers)

    def _envelope(self, job: Job, handler: str) -> Envelope:
        return job.envelope or Envelope(self._names.group, handler, job.record.location)
