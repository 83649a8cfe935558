"""Turns records that are due into jobs for the handlers that want them."""

from collections.abc import Callable
from operator import attrgetter

from msgspec.structs import replace

from redrive.core.buffer.partition import Partition
from redrive.core.hooks import Hooks
from redrive.core.model.errors import Category
from redrive.core.model.failure import CONFLICT, Fault
from redrive.core.model.ladder import Reason
from redrive.core.model.match import is_wanted
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Plan, Policy
from redrive.core.model.record import Record
from redrive.core.model.selector import select_identity
from redrive.core.queues.job import Job
from redrive.core.queues.ready_queue import ReadyQueues
from redrive.core.routing.router import Router
from redrive.core.routing.selector_watch import SelectorWatch
from redrive.core.stored.header_block import VERSION, HeaderBlock
from redrive.core.util.text import printable
from redrive.core.util.timers import Timers

# How long a retry with an unknown handler or format version waits before it is dead-lettered. During a
# rollout, a replica that knows them may take over its partition within this time.
ROLLOUT_GRACE = 600.0

_has_unreadable_headers = attrgetter("headers_unreadable")


class Intake:
    """Matches new records against each handler's `when`, and retries against their header blocks."""

    def __init__(
        self,
        plan: Plan,
        hooks: Hooks,
        queues: ReadyQueues,
        router: Router,
        timers: Timers,
        observer: Observer,
        clock: Callable[[], float],
    ) -> None:
        self._plan = plan
        self._payloads = hooks.payloads
        self._by_name = {name: each for each in plan.policies for name in (each.name, *each.aliases)}
        self._queues = queues
        self._router = router
        self._timers = timers
        self._observer = observer
        self._clock = clock
        self.selectors = SelectorWatch(plan, hooks, observer, clock)
        self._grace_ends: dict[str, float] = {}
        # Most services have one handler that takes everything, so their records need no matching.
        first, *others = plan.policies
        self._only_queue = None if others or first.when else queues[first.name][MAIN]

    def admit(self, partition: Partition, records: list[Record]) -> None:
        """Queue a job for each handler of each record."""
        if partition.level != MAIN:
            for record in records:
                self._admit_retry(partition, record)
            return
        self.selectors.look_at(records)
        if not (queue := self._only_queue) or any(map(_has_unreadable_headers, records)):
            for record in records:
                self._admit_new(partition, record)
        elif self._plan.identity:
            for record in records:
                queue.add(partition, record, None, self._identity(record, record.topic, queue.policy))
        else:
            queue.add_all(partition, records)

    def tenant_of(self, handler: str, record: Record, topic: str) -> tuple[str, str] | None:
        """The present name of a handler that has tenants, and the tenant of one of its waiting records."""
        if not ((policy := self._by_name.get(handler)) and policy.tenant):
            return None
        payloads = self._payloads[policy.name]
        # Decoding would wait for the registry. The record gets its real tenant when it is admitted.
        if policy.tenant.selector.part != "header" and payloads.ready and not payloads.ready(record):
            return policy.name, ""
        return policy.name, policy.tenant.name_of(policy.tenant.value_of(record, topic, payloads))

    def dead_letter_commanded(self, partition: Partition) -> None:
        """Dead-letter the retries that an operator has named and that wait behind a breaker or a limit."""
        for policy in self._plan.policies:
            queue = self._queues[policy.name][partition.level]
            for job in queue.extract(partition, lambda job: partition.is_sent_to_dlq(job.record)):
                self._router.dead_letter_on_command(job, self._clock())

    def _admit_new(self, partition: Partition, record: Record) -> None:
        chosen = [
            each
            for each in self._plan.policies
            if not each.when or is_wanted(each.when, record, self._payloads[each.name])
        ]
        if not chosen:
            self._observer.unmatched(record)
        tracker, is_tracked = partition.tracker, len(self._plan.policies) > 1
        chosen = [each for each in chosen if not tracker.handlers.was_finished(each.name, record.offset)]
        if not chosen:
            tracker.finish(record)
        elif len(chosen) > 1:
            tracker.share(record, len(chosen))
        for policy in chosen:
            if handler := policy.name if is_tracked else "":
                tracker.handlers.expect(handler, record.offset)
            # A dead letter that holds its key must take its turn first, so the `Mover` dead-letters it.
            if record.headers_unreadable and not (self._plan.dlq.hold_key and record.key is not None):
                job = Job(partition, record, handler=handler)
                self._router.dead_letter_unreadable(job, policy.name, self._clock())
            else:
                identity = self._identity(record, record.topic, policy)
                self._queues[policy.name][MAIN].add(partition, record, None, identity, handler)

    def _admit_retry(self, partition: Partition, record: Record) -> None:
        block = HeaderBlock(record)
        whole = block.retry_envelope()
        envelope = whole or block.envelope()
        policy, group = self._by_name.get(envelope.handler), self._plan.names.group
        handler = policy.name if policy else envelope.handler
        if envelope.handler != handler or envelope.group != group:
            envelope = replace(envelope, group=group, handler=handler)
        if whole and policy and not partition.is_sent_to_dlq(record):
            identity = self._identity(record, envelope.origin.topic, policy)
            if (
                identity
                and envelope.replays
                and any(each.error_type == CONFLICT for each in envelope.failures)
            ):
                identity = ""  # Whoever replays a conflict wants it to run, so its origin identifies it.
            self._queues[handler][partition.level].add(partition, record, envelope, identity)
            return
        job = Job(partition, record, envelope=envelope)
        if not whole and (version := block.version) != VERSION and version.isdigit():
            self._await_rollout(job, f"Version {version} of the header block is unknown.")
        elif not whole:
            self._unroutable((job, f"The header {block.damage()} is missing or damaged."))
        elif partition.is_sent_to_dlq(record):
            self._router.dead_letter_on_command(job, self._clock())
        else:
            self._await_rollout(job, f"The service has no handler {handler}.")

    def _identity(self, record: Record, topic: str, policy: Policy) -> str | None:
        if (selectors := self._plan.identity) is None:
            return None
        return select_identity(selectors, record, topic, self._payloads[policy.name])

    def _await_rollout(self, job: Job, why: str) -> None:
        until = self._clock() + ROLLOUT_GRACE
        if job.partition.waiting is not None:
            # That stage releases a key's records one at a time, so they must not each wait for this long.
            until = self._grace_ends.setdefault(why, until)
        self._timers.at(until, job.partition, self._unroutable, (job, why))

    def _unroutable(self, case: tuple[Job, str]) -> None:
        job, why = case
        fault = Fault(Category.DESERIALIZATION, "Unroutable", printable(why))
        self._router.dead_letter(job, "", Reason.UNROUTABLE, fault, self._clock())
