"""Decides where a failed job goes: to a retry level, to a retry in place, or to no further retry."""

import math
from collections.abc import Callable
from random import Random

from msgspec.structs import replace

from redrive.core.model.envelope import Envelope
from redrive.core.model.errors import Category
from redrive.core.model.failure import Failure, Fault
from redrive.core.model.hooks import Hooks
from redrive.core.model.ladder import Reason, Retry, route, route_deferral
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Ordering, Plan, Policy
from redrive.core.model.record import Record
from redrive.core.model.work import Delivery
from redrive.core.queues.job import Job
from redrive.core.queues.ready_queue import ReadyQueues
from redrive.core.queues.wait_in_place import wait_in_place
from redrive.core.routing.forwarder import Forwarder
from redrive.core.routing.give_up import GiveUp
from redrive.core.routing.retry_note import RetryState, retry_state_in
from redrive.core.stored.partition_status import RetryInPlace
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
        self._plan = plan
        self._names = plan.names
        self._topics = {
            (level, source): plan.names.topic(level, source)
            for level in range(len(plan.names.stages))
            for source in plan.names.sources
        }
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
        if fault.deferral is not None:
            return self._deferred(job, policy, fault, now)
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
        return self._retry(job, envelope, decision, self._observer.routed)

    def dead_letter(self, job: Job, handler: str, reason: Reason, fault: Fault, now: float) -> None:
        """Dead-letter a job that cannot be given to its handler, whatever the DLQ rules say."""
        envelope = self._envelope(job, handler).with_failure(fault.at(now), now)
        self._give_up.dead_letter(job, envelope.dead(reason))

    def dead_letter_on_command(self, job: Job) -> None:
        """Dead-letter a retry that an operator has named. Its last failure stays its cause."""
        assert job.envelope is not None
        envelope = replace(job.envelope, failures=job.envelope.failures or (_last_failure(job.envelope),))
        self._give_up.dead_letter(job, envelope.dead(Reason.OPERATOR))

    def resume_retries(self, job: Job, handler: str, note: str) -> bool:
        """Continue the retries in place that another owner began. False if the note has none for the job."""
        state = retry_state_in(note, job.record)
        if job.envelope or not state or not self._retries_in_place(job):
            return False
        envelope = replace(
            self._envelope(job, handler),
            attempts=state.attempts,
            first_failed=state.first_failed,
            deferred_since=state.deferred_since or None,
        )
        self._retry(job, envelope, Retry(state.level, state.due), lambda *_: None)
        return True

    def _deferred(self, job: Job, policy: Policy, fault: Fault, now: float) -> RetryState | None:
        envelope = self._envelope(job, policy.name).deferred(fault.at(now), now)
        deferred_for = now - (envelope.deferred_since or 0) / 1000
        decision = route_deferral(
            fault.deferral or 0, deferred_for=deferred_for, ladder=policy.ladder, now=now
        )
        if not isinstance(decision, Retry):
            # Nothing has failed, so no fallback or rule that is meant for failures may take the message.
            job.error = fault.error
            self._give_up.dead_letter(job, envelope.dead(decision.reason))
            return None
        if not self._retries_in_place(job):
            # Kafka must not delete the record while it waits. The handler can defer it again.
            topic = self._topic(job, envelope, decision.level)
            longest = self._plan.topic_retentions.get(topic, self._plan.retention) / 2
            decision = Retry(decision.level, int(min(decision.due, (now + longest) * 1000)))
        return self._retry(job, envelope, decision, self._observer.deferred)

    def _retry(
        self, job: Job, envelope: Envelope, retry: Retry, report: Callable[[Delivery, Envelope, int], None]
    ) -> RetryState | None:
        envelope = envelope.retrying(retry.due)
        if not self._retries_in_place(job):
            report(job.delivery, envelope, retry.level)
            self._forwarder.send(job, self._topic(job, envelope, retry.level), envelope)
            return None
        record, level = job.record, min(retry.level, len(self._names.suffixes))
        if job.partition.is_ordered_to_dlq(record, envelope.handler):
            job.envelope = envelope
            self.dead_letter_on_command(job)
            return None
        report(job.delivery, envelope, level)
        job.envelope = envelope
        if not self._strict:
            job.release_key()  # It gives up its turn, as it would if it waited on a level.
        job.partition.list_retry(_listed(record, envelope, retry))
        wait_in_place(job, self._queues[envelope.handler][level], retry.due / 1000, self._timers)
        counts = envelope.attempts, envelope.first_failed, level, retry.due, envelope.deferred_since or 0
        return RetryState(record.partition, record.offset, *counts)

    def _retries_in_place(self, job: Job) -> bool:
        """Without any level, a deferral has nowhere else to wait."""
        return job.partition.id.level == MAIN and (self._strict or not self._names.suffixes)

    def _topic(self, job: Job, envelope: Envelope, level: int) -> str:
        origin = envelope.origin.topic
        known = self._topics.get((level, origin))
        return known or self._names.topic(level, self._names.source(origin, job.record.topic))

    def _envelope(self, job: Job, handler: str) -> Envelope:
        """The envelope to which this replica adds a failure."""
        envelope, release = job.envelope, self._plan.release
        if envelope is None:
            return Envelope(self._names.group, handler, job.record.location, release=release)
        return envelope if envelope.release == release else replace(envelope, release=release)


def _last_failure(envelope: Envelope) -> Failure:
    """The note from a previous owner counts a message's failures, and does not describe them."""
    if envelope.failures:
        return envelope.failures[-1]
    text = "The message failed on the partition's previous owner."
    return Fault(Category.TRANSIENT, "Unknown", text).at(envelope.first_failed / 1000)


def _listed(record: Record, envelope: Envelope, retry: Retry) -> RetryInPlace:
    last = _last_failure(envelope)
    times = int(last.at.timestamp()), math.ceil(retry.due / 1000)
    return RetryInPlace(
        record.offset, envelope.handler, envelope.attempts, *times, last.category, last.error_type
    )
