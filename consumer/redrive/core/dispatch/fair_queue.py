"""The ready queue of a handler that has tenants. The tenants take turns."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from operator import attrgetter

from redrive.core.buffer.partition import Partition
from redrive.core.dispatch.tenants import Tenants
from redrive.core.model.envelope import Envelope
from redrive.core.model.plan import MAIN, Plan, Policy
from redrive.core.model.record import Record
from redrive.core.model.selector import Decoders
from redrive.core.queues import backlogs
from redrive.core.queues.backlogs import leads_slow_line
from redrive.core.queues.job import Job
from redrive.core.queues.key_queues import Keys, extract
from redrive.core.queues.ready_queue import CallState, ReadyQueue
from redrive.core.queues.tenant_jobs import TenantJobs
from redrive.core.routing.mover import HOLD
from redrive.core.util.timers import Timers

# A handler that starts this many calls in this many seconds, or runs out of jobs, is quick. It reaches any
# job soon, so its queue does not sort ahead.
_QUICK_CALLS, _QUICK_SECONDS = 1000, 0.2
_SORTED_AT_ONCE = 50


class FairQueue(ReadyQueue):
    """Sorts jobs by tenant once their key's turn has come. On `main`, `backlogs` chooses those to move.

    What `take` gives is only likely to be allowed. `Tenants.start` decides, and `refuse` takes a call back.
    """

    def __init__(
        self,
        policy: Policy,
        level: int,
        plan: Plan,
        shared: dict[Partition, Keys] | None,
        tenants: Tenants,
        decoders: Decoders,
        timers: Timers,
        clock: Callable[[], float],
    ) -> None:
        super().__init__(policy, level, plan, shared)
        assert policy.tenant is not None
        self.tenants = tenants
        self.by_tenant: dict[str, TenantJobs] = {}
        self._turns = OrderedDict[str, TenantJobs]()  # all but those that wait for a time or a change
        self._failing = OrderedDict[str, None]()  # those that probe or hang, and wait for their common share
        self._selector, self._decoders = policy.tenant, decoders
        self._timers, self._clock = timers, clock
        self._is_quick, self._quick_from, self._judge_at = False, 0, -math.inf
        self._will_move = False
        tenants.on_change.append(self._wake)

    @property
    def has_jobs(self) -> bool:
        return bool(self._turns or self._failing or self._ready or self._round_robin)

    def add(
        self,
        partition: Partition,
        record: Record,
        envelope: Envelope | None,
        identity: str | None,
        handler: str = "",
    ) -> Job:
        job, topic = (
            super().add(partition, record, envelope, identity, handler),
            envelope.origin.topic if envelope else record.topic,
        )
        job.tenant = self._selector.name_of(self._selector.value_of(record, topic, self._decoders))
        if not envelope:
            self.tenants.arrived([job], self._clock())
        return job

    def add_all(self, partition: Partition, records: list[Record]) -> list[Job]:
        name_of, value_of, decoders = self._selector.name_of, self._selector.value_of, self._decoders
        for job in (jobs := super().add_all(partition, records)):
            job.tenant = name_of(value_of(job.record, job.record.topic, decoders))
        self.tenants.arrived(jobs, self._clock())
        return jobs

    def take(self, limit: int, now: float) -> list[CallState]:
        if now >= self._judge_at:
            self._is_quick = self.tenants.started >= self._quick_from
            self._quick_from, self._judge_at = self.tenants.started + _QUICK_CALLS, now + _QUICK_SECONDS
        is_sorted = self.policy.batch or not self._is_quick
        calls = self._sort_and_take(limit, now) if is_sorted else self._take_quickly(limit, now)
        if not (self.by_tenant or self.has_jobs):
            self._quick_from = 0
        return calls

    def refuse(self, call: CallState, now: float) -> None:
        """Take back a call that its tenant may not start. Its jobs are the tenant's next."""
        for job in reversed(call.jobs):
            self._enqueue(job, now).jobs.rotate()

    def first_jobs(self) -> list[list[Job]]:
        """For the handler's own probes: the jobs of the tenants that failed longest ago, or never."""
        groups, now = (
            [*(list(each.jobs) for each in self.by_tenant.values()), *super().first_jobs()],
            self._clock(),
        )
        names = {job.tenant for jobs in groups for job in jobs}
        failed_at = {
            name: self.tenants.failed_at(name)
            for name in names
            if self.tenants.allowed_at(name, self.level, 0, now) <= now
        }
        best = min(failed_at.values(), default=math.inf)
        return list(
            filter(None, ([job for job in jobs if failed_at.get(job.tenant) == best] for jobs in groups))
        )

    def take_out_of_turn(self, job: Job) -> CallState | None:
        each = self.by_tenant.get(job.tenant)
        return each.take_out_of_turn(job) if each and job in each.jobs else super().take_out_of_turn(job)

    def take_next(self) -> CallState | None:
        now = self._clock()
        while self._turns or self._wake_failing() or self._sort(1, now):
            if not self._turns:  # The job's tenant is held.
                continue
            each = self._next_turn()
            if (time := self.tenants.allowed_at(each.name, self.level, 0, now)) <= now:
                return each.take_next()
            self._sleep(each, time)
        return None

    def take_oldest(self, partition: Partition) -> Job | None:
        jobs = self._remove(self.by_tenant.values(), lambda job: job.partition is partition)
        self._ready.extendleft(sorted(jobs, key=attrgetter("record.offset"), reverse=True))
        return super().take_oldest(partition)

    def jobs(self) -> list[Job]:
        return super().jobs() + [job for each in self.by_tenant.values() for job in each.jobs]

    def extract(self, partition: Partition, is_chosen: Callable[[Job], bool]) -> list[Job]:
        jobs = super().extract(partition, is_chosen)
        return (
            self._remove(self.by_tenant.values(), lambda job: job.partition is partition and is_chosen(job))
            + jobs
        )

    def extract_held(self, partition: Partition, is_chosen: Callable[[Job], bool]) -> list[Job]:
        now = self._clock()
        held = [each for each in self.by_tenant.values() if self.tenants.hold_of(each.name, self.level, now)]
        return self._remove(held, lambda job: job.partition is partition and is_chosen(job))

    def forget_revoked(self) -> None:
        super().forget_revoked()
        self._remove(self.by_tenant.values(), lambda job: job.partition.is_revoked)

    def _take_quickly(self, limit: int, now: float) -> list[CallState]:
        """Sort only the jobs of tenants that have others waiting."""
        calls = self._take_in_turn(limit, now) if self.by_tenant else []
        while len(calls) < limit and (new := super().take(limit - len(calls), now)):
            for call in new:
                job = call.jobs[0]
                if job.previous_queued_at and leads_slow_line(job, self.level, self._key_queues, now):
                    self._move(job, now)
                elif job.tenant in self.by_tenant:
                    self._enqueue(job, now)
                else:
                    job.queued_at = now
                    calls.append(call)
        return calls

    def _sort_and_take(self, limit: int, now: float) -> list[CallState]:
        calls: list[CallState] = []
        while True:
            while self._sort(_SORTED_AT_ONCE, now):
                pass
            calls += (taken := self._take_in_turn(limit - len(calls), now))
            # Only batches can use up all the jobs that may be sorted at a time.
            if not (taken and self.policy.batch and len(calls) < limit):
                return calls

    def _sort(self, count: int, now: float) -> bool:
        """Give up to `count` more jobs to their tenants. Returns whether there was any."""
        self._fill(count)
        has_jobs = bool(self._ready)
        while self._ready:
            job = self._ready.popleft()
            if job.previous_queued_at and leads_slow_line(job, self.level, self._key_queues, now):
                self._move(job, now)
            else:
                self._enqueue(job, now)
        return has_jobs

    def _enqueue(self, job: Job, now: float) -> TenantJobs:
        name, batch = job.tenant, self.policy.batch
        if (each := self.by_tenant.get(name)) is None:
            each = self.by_tenant[name] = self._turns[name] = TenantJobs(name, self.level, now, self._call_of)
        each.jobs.append(job)
        job.queued_at = job.queued_at or now
        job.partition.wait_started()
        if batch and len(each.jobs) == batch.size:
            self._wake(name)
        if self.level == MAIN and not self._will_move:
            self._will_move = True
            self._timers.at(now + backlogs.CROWDED_HOLD, self, self._move_backlogs, None)
        return each

    def _take_in_turn(self, limit: int, now: float) -> list[CallState]:
        calls, seen, passed = list[CallState](), set[str](), 0
        tenants, batch = self.tenants, self.policy.batch
        failing_calls = 0
        while len(calls) < limit:
            has_woken = self._failing and tenants.has_share(None, failing_calls, now) and self._wake_failing()
            if not has_woken and passed >= len(self._turns):
                break
            name = (each := self._next_turn()).name
            if name not in seen:
                seen.add(name)
                each.taken = [call for call in each.taken if call.unanswered]
            pending, breaker = len(each.taken), tenants.open_breaker(name, self.level, now)
            is_failing = breaker is not None or tenants.hangs(name)
            time = tenants.allowed_at(name, self.level, pending, now)
            if breaker:
                time = max(time, math.inf if pending else breaker.probe_at(self.level))
            elif batch and len(each.jobs) < batch.size and self._may_grow_batch(each.jobs):
                time = max(time, each.jobs[0].queued_at + batch.wait)
            if time > now and not pending:  # A pending call may turn out to be a duplicate, and not start.
                self._sleep(each, time)
            elif time > now or not (is_failing or tenants.has_share(name, pending, now)):
                passed += 1
            elif is_failing and not tenants.has_share(None, failing_calls, now):
                self._sleep(each, math.inf)
                self._failing[name] = None
            elif (
                call := breaker.choose_probe(each) if breaker else each.take_next(batch.size if batch else 1)
            ):
                each.taken.append(call)
                calls.append(call)
                passed, failing_calls = 0, failing_calls + is_failing
        return calls

    def _may_grow_batch(self, jobs: deque[Job]) -> bool:
        """Like `_may_grow`, for one tenant's jobs."""
        if self._is_waiting_stage or backlogs.is_crowded(jobs[0].partition):
            return False
        behind = sum(self._key_queues[job.partition].count_behind(job) for job in jobs)
        return behind < max(len(jobs), 2)

    def _wake_failing(self) -> bool:
        """Give the next turn to the failing tenant that has waited longest. Returns whether one has."""
        if not self._failing:
            return False
        self._wake(name := self._failing.popitem(last=False)[0])
        self._turns.move_to_end(name, last=False)
        return True

    def _next_turn(self) -> TenantJobs:
        self._turns.move_to_end(name := next(iter(self._turns)))
        return self._turns[name]

    def _call_of(self, each: TenantJobs, jobs: list[Job]) -> CallState | None:
        self._left(each, jobs)
        # A replay may have blocked a job's key while it waited.
        jobs = [job for job in jobs if not self._key_queues[job.partition].gate_takes(job)]
        return CallState(self, jobs) if jobs else None

    def _remove(self, tenants: Iterable[TenantJobs], is_chosen: Callable[[Job], bool]) -> list[Job]:
        removed = []
        for each in list(tenants):
            self._left(each, jobs := extract(each.jobs, is_chosen))
            removed += jobs
        return removed

    def _left(self, each: TenantJobs, jobs: list[Job]) -> None:
        for job in jobs:
            job.partition.wait_ended()
        if not each.jobs:
            del self.by_tenant[each.name]
            self._turns.pop(each.name, None)
            self._failing.pop(each.name, None)

    def _sleep(self, each: TenantJobs, until: float) -> None:
        del self._turns[each.name]
        if until < math.inf:
            self._timers.at(until, self, self._wake, each.name)

    def _wake(self, name: str | None) -> None:
        if name is None:
            self._turns.update(self.by_tenant)
        elif name in self.by_tenant:
            self._turns[name] = self.by_tenant[name]

    def _move_backlogs(self, _: None) -> None:
        now = self._clock()
        holds = backlogs.hold_times(self._key_queues, HOLD, is_quick=self._is_quick)
        shortest = min(holds.values(), default=HOLD)
        due = backlogs.choose(
            self.by_tenant.values(),
            self.policy,
            lambda name: bool(self.tenants.hold_of(name, MAIN, now)) or self.tenants.hangs(name),
            shortest,
            now,
        )
        for job in self._remove(due, lambda job: job.queued_at + holds.get(job.partition, math.inf) <= now):
            self._move(job, now)
        if self.policy.batch and shortest < HOLD:
            self._wake(None)  # Their batches cannot grow.
        if will_move := bool(self.by_tenant):
            wait = backlogs.CROWDED_HOLD if shortest < HOLD else HOLD / 10
            self._timers.at(now + wait, self, self._move_backlogs, None)
        self._will_move = will_move

    def _move(self, job: Job, now: float) -> None:
        assert self._gate is not None
        job.moving_since = now
        self._gate.move(job, self.policy.name)
