"""Turns due records into jobs for their handlers."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from redrive.core.buffer.partition import Partition
from redrive.core.model.errors import Category, DeserializationError, TransientError
from redrive.core.model.failure import Fault
from redrive.core.model.hooks import Hooks
from redrive.core.model.ladder import Reason
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Plan, Policy
from redrive.core.model.record import Record
from redrive.core.model.selector import Selector
from redrive.core.queues.job import Job
from redrive.core.queues.key_queues import KeyQueues
from redrive.core.queues.ready_queue import ReadyQueue
from redrive.core.routing.router import Router
from redrive.core.stored.header_block import VERSION, HeaderBlock
from redrive.core.stored.ledger import Action
from redrive.core.util.text import printable
from redrive.core.util.timers import Timers

# During a rollout, a replica that does know the handler or the version may take over within this time.
ROLLOUT_GRACE = 600.0

_UNREADABLE_HEADERS = Fault(
    Category.DESERIALIZATION,
    "DeserializationError",
    "A header's name is not UTF-8, so no header can be read. They are still on the record at its origin.",
)


def _is_condemned(job: Job) -> bool:
    return bool(job.partition.commands) and Action.DEAD_LETTER in job.partition.commanded(job.record.offset)


class Intake:
    def __init__(
        self,
        plan: Plan,
        hooks: Hooks,
        stations: Mapping[str, list[ReadyQueue]],
        router: Router,
        timers: Timers,
        observer: Observer,
        clock: Callable[[], float],
    ) -> None:
        self._plan = plan
        self._payloads = hooks.payloads
        self._schema_checks = [each.ready for each in hooks.payloads.values() if each.ready]
        self._by_name = {name: each for each in plan.policies for name in (each.name, *each.aliases)}
        self._stations = stations
        self._router = router
        self._timers = timers
        self._observer = observer
        self._clock = clock

    def admit(self, partition: Partition) -> None:
        """Stops at the first record whose schema is not at hand, which stays in `partition.due`."""
        due, is_main, checks = partition.due, partition.id.level == MAIN, self._schema_checks
        lines = [
            (each, self._stations[each.name][MAIN].line(partition)) for each in self._plan.policies if is_main
        ]
        # Most services have one handler that takes everything, and their records need no looking at.
        line = lines[0][1] if len(lines) == 1 and not lines[0][0].when else None
        selector = self._plan.identity
        while due and not (checks and not all(ready(due[0]) for ready in checks)):
            record = due.popleft()
            if line and not record.headers_unreadable:
                identity = self._identify(selector, record, record.topic, lines[0][0]) if selector else None
                line.fresh.append(Job(partition, record, line, None, identity))
            elif is_main:
                self._admit_new(partition, record, lines)
            else:
                self._admit_retry(partition, record)

    def recall(self, station: ReadyQueue, partition: Partition) -> None:
        """Dead-letter the jobs that an operator has named, and that queue behind a breaker or a limit."""
        for job in station.extract(partition, _is_condemned):
            self._router.give_up_on_order(job)

    def _admit_new(self, partition: Partition, record: Record, lines: list[tuple[Policy, KeyQueues]]) -> None:
        chosen = [(policy, line) for policy, line in lines if not policy.when or self._wants(policy, record)]
        if not chosen:
            self._observer.unmatched(record)
            partition.progress.finish(record)
        elif len(chosen) > 1:
            partition.progress.split(record, len(chosen))
        for policy, line in chosen:
            job = Job(partition, record, line)
            if record.headers_unreadable:
                self._router.condemn(
                    job, policy.name, Reason.NOT_RETRYABLE, _UNREADABLE_HEADERS, self._clock()
                )
                continue
            if self._plan.identity:
                job.identity = self._identify(self._plan.identity, record, record.topic, policy)
            line.fresh.append(job)

    def _admit_retry(self, partition: Partition, record: Record) -> None:
        block = HeaderBlock(record)
        envelope = block.envelope()
        policy = self._by_name.get(envelope.handler)
        handler = policy.name if policy else envelope.handler
        job = Job(
            partition, record, envelope=replace(envelope, group=self._plan.names.group, handler=handler)
        )
        if block.version.isdigit() and block.version != VERSION:
            self._await_rollout(job, f"Version {block.version} of the header block is unknown.")
        elif damage := block.damage():
            self._unroutable((job, f"The header {damage} is missing or damaged."))
        elif _is_condemned(job):
            self._router.give_up_on_order(job)
        elif policy is None:
            self._await_rollout(job, f"The service has no handler {handler}.")
        else:
            if self._plan.identity:
                job.identity = self._identify(self._plan.identity, record, envelope.origin.topic, policy)
            job.line = self._stations[handler][partition.id.level].line(partition)
            job.line.fresh.append(job)

    def _wants(self, policy: Policy, record: Record) -> bool:
        """A record that cannot be read may be anyone's, and fails where it is seen."""
        try:
            decode = self._payloads[policy.name].plain
            return record.headers_unreadable or any(
                each.holds(record, record.topic, decode) for each in policy.when
            )
        except (DeserializationError, TransientError, RecursionError):
            return True

    def _identify(self, selector: Selector, record: Record, topic: str, policy: Policy) -> str:
        try:
            return selector.select(record, topic, self._payloads[policy.name].plain) or ""
        except (DeserializationError, TransientError, RecursionError):
            return ""

    def _await_rollout(self, job: Job, why: str) -> None:
        self._timers.at(self._clock() + ROLLOUT_GRACE, job.partition, self._unroutable, (job, why))

    def _unroutable(self, case: tuple[Job, str]) -> None:
        job, why = case
        fault = Fault(Category.DESERIALIZATION, "Unroutable", printable(why))
        self._router.condemn(job, "", Reason.UNROUTABLE, fault, self._clock())
