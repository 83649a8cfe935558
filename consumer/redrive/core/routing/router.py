"""Decides where a failed job goes: to a retry level, to a retry in place, or to no further retry."""

from random import Random

from msgspec.structs import replace

from redrive.core.model.envelope import Envelope
from redrive.core.model.failure import Fault
from redrive.core.model.hooks import Hooks
from redrive.core.model.ladder import Reason, Retry, route
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Ordering, Plan, Policy
from redrive.core.queues.job import Job
from redrive.core.queues.ready_queue import ReadyQueues
from redrive.core.queues.wait_in_place import wait_in_place
from redrive.core.routing.forwarder import Forwarder
from redrive.core.routing.give_up import GiveUp
from redrive.core.routing.retry_note import RetryState, retry_state_in
from redrive.core.util.timers import Timers


class Router:
    """Applies a handler's ladder to each of its failures."""

    def __init__(
        self,
        plan: Plan,
        hooks: Hooks,
        queues: ReadyQueues,
        forwarder: Forwarder,
        timers: Timers,
        observer: Observer,
        rng: Random,
    ) -> None:
        self._names = plan.names
        self._strict = plan.ordering is Ordering.STRICT
        self._queues = queues
        self._forwarder = forwarder
        self._give_up = GiveUp(plan, hooks, queues, forwarder, observer)
        self._timers = timers
        self._observer = observer
        self._rng = rng

    def failed(self, job: Job, policy: Policy, fault: Fault, now: float) -> RetryState | None:
        """Route a job whose call has failed. Returns its new state if it will be retried in place."""
        if policy.fallback_for:
            self._give_up.fallback_failed(job, policy, fault)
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
            job.error = fault.error
            self._give_up.handler_failed(job, policy, envelope.dead(decision.reason, fault.stacktrace))
            return None
        envelope = envelope.retrying(decision.due)
        self._observer.routed(job.delivery, envelope, decision.level)
        if self._strict and job.partition.id.level == MAIN:
            self._retry_in_place(job, envelope, decision)
            location = job.record.partition, job.record.offset
            return RetryState(
                *location, envelope.attempts, envelope.first_failed, decision.level, decision.due
            )
        source = self._names.source(envelope.origin.topic, job.record.topic)
        self._forwarder.send(job, self._names.topic(decision.level, source), envelope)
        return None

    def dead_letter(self, job: Job, handler: str, reason: Reason, fault: Fault, now: float) -> None:
        """Dead-letter a job that cannot be given to its handler, whatever the DLQ rules say."""
        envelope = self._envelope(job, handler).with_failure(fault.at(now), now)
        self._give_up.dead_letter(job, envelope.dead(reason))

    def dead_letter_on_command(self, job: Job) -> None:
        """Dead-letter a retry that an operator has named. Its last failure stays its cause."""
        assert job.envelope is not None
        self._give_up.dead_letter(job, job.envelope.dead(Reason.OPERATOR))

    def resume_retries(self, job: Job, handler: str, note: str) -> bool:
        """Continue the retries in place that another owner began. False if the note has none for the job."""
        state = retry_state_in(note, job.record)
        if not self._strict or job.envelope or not state:
            return False
        envelope = replace(
            self._envelope(job, handler),
            attempts=state.attempts,
            first_failed=state.first_failed,
            due=state.due,
        )
        self._retry_in_place(job, envelope, Retry(min(state.level, len(self._names.suffixes)), state.due))
        return True

    def _retry_in_place(self, job: Job, envelope: Envelope, retry: Retry) -> None:
        job.envelope = envelope
        wait_in_place(job, self._queues[envelope.handler][retry.level], retry.due / 1000, self._timers)

    def _envelope(self, job: Job, handler: str) -> Envelope:
        return job.envelope or Envelope(self._names.group, handler, job.record.location)
