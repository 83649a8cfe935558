"""What becomes of a message that will not be retried: a fallback, the DLQ, or a drop."""

from collections.abc import Mapping

from msgspec.structs import replace

from redrive.core.model.envelope import Envelope
from redrive.core.model.failure import MESSAGE_LIMIT, STACKTRACE_LIMIT, Fault
from redrive.core.model.hooks import Hooks
from redrive.core.model.ladder import Reason
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Plan, Policy
from redrive.core.queues.job import Job
from redrive.core.queues.ready_queue import ReadyQueue
from redrive.core.routing.dlq_rules import dropping_rule
from redrive.core.routing.forwarder import Forwarder
from redrive.core.util.text import clipped, clipped_middle


class GiveUp:
    def __init__(
        self,
        plan: Plan,
        hooks: Hooks,
        stations: Mapping[str, list[ReadyQueue]],
        forwarder: Forwarder,
        observer: Observer,
    ) -> None:
        self._plan = plan
        self._hooks = hooks
        self._forwarder = forwarder
        self._observer = observer
        self._next_in_chain = {
            policy.name: stations[fallback.name][MAIN]
            for handler in plan.policies
            for policy, fallback in zip((handler, *handler.fallbacks), handler.fallbacks, strict=False)
        }

    def give_up(self, job: Job, policy: Policy, envelope: Envelope) -> None:
        station = self._next_in_chain.get(policy.name)
        if station and envelope.reason in (Reason.EXHAUSTED, Reason.EXPIRED):
            # Busy from now, so that a handover waits for the fallback rather than repeat the last attempt.
            job.partition.busy += 1
            job.envelope = envelope
            station.ready.append(job)
        elif rule := self._dropping_rule(job, envelope):
            self._observer.dropped(job, envelope, rule)
            job.settle()
        else:
            self.dead_letter(job, envelope)

    def fallback_failed(self, job: Job, policy: Policy, fault: Fault) -> None:
        """The dead letter keeps the handler's error as its cause, and tells of this one after it."""
        assert job.envelope is not None
        *earlier, last = job.envelope.failures
        news = f"Then the fallback failed: {fault.error_type}: {fault.message}"
        message = f"{clipped(last.message, MESSAGE_LIMIT // 2 - 1)}\n{clipped(news, MESSAGE_LIMIT // 2)}"
        traces = [
            clipped_middle(each, STACKTRACE_LIMIT // 2 - 20)
            for each in (job.envelope.stacktrace, fault.stacktrace)
        ]
        envelope = replace(
            job.envelope,
            failures=(*earlier, replace(last, message=message)),
            stacktrace="\n\nThen the fallback failed:\n\n".join(filter(None, traces)),
        )
        self.give_up(job, policy, envelope)

    def dead_letter(self, job: Job, envelope: Envelope) -> None:
        names = self._plan.names
        self._observer.routed(job, envelope, None)
        self._forwarder.send(job, names.dlq(names.source(envelope.origin.topic, job.record.topic)), envelope)

    def _dropping_rule(self, job: Job, envelope: Envelope) -> str | None:
        try:
            return dropping_rule(job.record, envelope, self._plan.dlq, self._hooks)
        except BaseException as error:
            self._observer.rule_failed(job, envelope, error)
            return None
