"""Turns due records into jobs for their handlers."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from redrive.core.block import VERSION, Block
from redrive.core.errors import Category, DeserializationError
from redrive.core.failure import Fault
from redrive.core.job import Job
from redrive.core.ladder import Reason
from redrive.core.partition import Partition
from redrive.core.payloads import Payloads
from redrive.core.plan import MAIN, Plan
from redrive.core.record import Record
from redrive.core.router import Router
from redrive.core.selector import Selector
from redrive.core.station import Station
from redrive.core.text import printable
from redrive.core.timers import Timers

# During a rollout, a replica that does know the handler or the version may take over within this time.
ROLLOUT_GRACE = 600.0

_UNREADABLE_HEADERS = Fault(
    Category.DESERIALIZATION,
    "DeserializationError",
    "A header's name is not UTF-8, so no header can be read. They are still on the record at its origin.",
)


class Intake:
    def __init__(
        self,
        plan: Plan,
        payloads: Payloads,
        stations: Mapping[str, list[Station]],
        router: Router,
        timers: Timers,
        clock: Callable[[], float],
    ) -> None:
        self._group = plan.names.group
        self._identity = plan.identity
        self._payloads = payloads
        self._stations = stations
        self._router = router
        self._timers = timers
        self._clock = clock

    def admit(self, partition: Partition) -> None:
        if partition.id.level == MAIN:
            self._admit_new(partition)
            return
        while partition.due:
            self._admit_retry(partition, partition.due.popleft())

    def _admit_new(self, partition: Partition) -> None:
        lines = [(name, stations[MAIN].line(partition)) for name, stations in self._stations.items()]
        due = partition.due
        while due:
            record = due.popleft()
            for name, line in lines:
                job = Job(partition, record, line)
                if record.headers_unreadable:
                    self._router.condemn(job, name, Reason.NOT_RETRYABLE, _UNREADABLE_HEADERS, self._clock())
                    continue
                if self._identity:
                    job.identity = self._identify(self._identity, record, record.topic, name)
                line.fresh.append(job)

    def _admit_retry(self, partition: Partition, record: Record) -> None:
        block = Block(record)
        envelope = block.envelope()
        # The block has served its purpose. The record keeps its size, which the buffer counts back.
        record.headers = block.producers_headers
        job = Job(partition, record, envelope=replace(envelope, group=self._group))
        stations = self._stations.get(envelope.handler)
        if block.version.isdigit() and block.version != VERSION:
            self._await_rollout(job, f"Version {block.version} of the header block is unknown.")
        elif damage := block.damage():
            self._unroutable((job, f"The header {damage} is missing or damaged."))
        elif stations is None:
            self._await_rollout(job, f"The service has no handler {envelope.handler}.")
        else:
            if self._identity:
                job.identity = self._identify(self._identity, record, envelope.origin.topic, envelope.handler)
            job.line = stations[partition.id.level].line(partition)
            job.line.fresh.append(job)

    def _identify(self, selector: Selector, record: Record, topic: str, handler: str) -> str:
        try:
            return selector.select(record, topic, self._payloads[handler]) or ""
        except DeserializationError:
            return ""

    def _await_rollout(self, job: Job, why: str) -> None:
        self._timers.at(self._clock() + ROLLOUT_GRACE, job.partition, self._unroutable, (job, why))

    def _unroutable(self, case: tuple[Job, str]) -> None:
        job, why = case
        fault = Fault(Category.DESERIALIZATION, "Unroutable", printable(why))
        self._router.condemn(job, "", Reason.UNROUTABLE, fault, self._clock())
