"""Starts handler calls and processes their results."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from random import Random

from redrive.core.buffer.partition import Partition
from redrive.core.dispatch.admission import Admission
from redrive.core.dispatch.controls import Controls
from redrive.core.dispatch.publisher import Publisher
from redrive.core.dispatch.traffic import Traffic
from redrive.core.idempotency.claims import Claims
from redrive.core.idempotency.leases import Leases
from redrive.core.model.failure import Fault
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Plan, Policy
from redrive.core.model.snapshot import BreakerSnapshot, Hold
from redrive.core.model.store import Answer, Operation, Request
from redrive.core.model.work import Call, Delivery, Faults, Result
from redrive.core.queues.job import Job
from redrive.core.queues.ready_queue import CallState, ReadyQueue, ReadyQueues
from redrive.core.routing.router import Router
from redrive.core.stored.control import Directive
from redrive.core.stored.partition_status import Outage, PartitionStatus, decode_status
from redrive.core.util.timers import Timers


class Dispatcher:
    """Joins every handler's admission to the idempotency store, and gives failures to the router."""

    def __init__(
        self,
        plan: Plan,
        queues: ReadyQueues,
        router: Router,
        publisher: Publisher,
        traffic: Traffic,
        timers: Timers,
        observer: Observer,
        clock: Callable[[], float],
        replica: str,
    ) -> None:
        self._router = router
        self._publisher = publisher
        self._observer = observer
        self._names = plan.names
        self._clock = clock
        # Without a store no claim is ever asked for, and these three have nothing to do.
        self._leases = Leases(plan, replica)
        self._claims = Claims(self._leases, router, timers, observer, clock)
        self._isolation = self._claims.isolation
        # Probes have a random generator of their own, so that choosing one does not change any jitter.
        rng = Random(replica)
        self.traffic = traffic
        claims = None if plan.lease is None else self._claims
        self._admissions = {
            each.name: Admission(
                each, queues[each.name], None if each.fallback_for else claims, self.traffic, observer, rng
            )
            for each in plan.with_fallbacks
        }
        self._active = list(self._admissions.values())
        self._handlers = [self._admissions[each.name] for each in plan.policies]
        self._shared_rates = [each.limits.shared for each in self._handlers if each.limits.shared]
        self._controls = Controls(self._handlers, plan.names.stages, observer)
        self._ids = count()
        self._running: dict[Call, CallState] = {}
        self._cancellations: list[Call] = []

    @property
    def next_step(self) -> float:
        """When a claim must be renewed, a directive expires or a queued job may start."""
        soonest = [each.next_step for each in self._unblocked()]
        return min(self._leases.renew_at, self._controls.next_change, *soonest)

    def running_calls(self, handler: str | None = None) -> int:
        """How many calls are under way, for one handler or for all."""
        if handler is not None:
            return self._admissions[handler].running
        return len(self._running)

    def start_calls(self, now: float) -> list[Call]:
        """The calls to start now."""
        if now >= self._controls.next_change:
            self._controls.apply(now)
        was_isolating = self._isolation.is_active
        admitted: list[CallState] = []
        for admission in self._unblocked():
            admitted += admission.admit(now)
        if self._isolation.is_active:
            self._claims.advance_isolation(self.running_calls(), now)
        if was_isolating and not (self._isolation.is_active or admitted):
            return self.start_calls(now)  # The suspect has not started, and has held the others back.
        calls, running, ids, names = [], self._running, self._ids, self._names
        for pending in admitted:
            queue, deliveries = pending.queue, []
            policy = queue.policy
            for job in pending.jobs:
                partition = job.partition
                if not policy.fallback_for:  # A fallback's jobs were counted when they were queued.
                    partition.work_started()
                if (envelope := job.envelope) and envelope.replay_id:
                    pending.has_replay = True
                deliveries.append(Delivery(job.record, envelope, job.identity, partition.level))
            calls.append(call := Call(next(ids), policy.name, queue.level, policy.ladder, names, deliveries))
            running[call] = pending
        return calls

    def ended(self, results: list[Result], now: float) -> None:
        """Free each call's worker. Apply its result now, or once the records that it published are sent."""
        states = [self._running.pop(call) for call, _, _ in results]
        if results and _are_first_successes(results, states):
            self._admissions[results[0][0].handler].all_succeeded(states, now)
            self._observer.first_attempts_succeeded(results)
            self._succeeded([job for each in states for job in each.jobs], states[0].queue.policy)
            return
        for (call, faults, seconds), pending in zip(results, states, strict=True):
            self._admissions[call.handler].free_worker(pending)
            if call.outputs:
                published = partial(self._published, call, pending, seconds)
                self._publisher.send(call, pending.jobs, faults, published)
            else:
                self._apply(call, pending, seconds, faults, now)

    def cancel_calls(self, partition: Partition) -> None:
        """Cancel every running call that has a record of this partition."""
        for call, pending in self._running.items():
            if not pending.is_cancelled and any(job.partition is partition for job in pending.jobs):
                pending.is_cancelled = True
                self._cancellations.append(call)

    def take_cancellations(self) -> list[Call]:
        """The calls to cancel now."""
        cancellations, self._cancellations = self._cancellations, []
        return cancellations

    def take_requests(self, now: float) -> list[Request]:
        """The requests to send to the store now."""
        requests = self._leases.take_requests(now)
        for shared in self._shared_rates:
            requests += filter(None, [shared.take_request()])
        return requests

    def answered(self, requests: list[Request], answers: list[Answer]) -> None:
        """Process the store's answers."""
        for call in self._leases.answered(requests, answers):
            self._claims.answered(call)
        self._isolation.served(requests)
        for shared in self._shared_rates:
            shared.answered(requests, answers, self._clock())

    def main_committed(self, metadata: Sequence[str | None]) -> None:
        """Learn of the traffic and the holds that other processes report in their commits on `main`."""
        self.traffic.main_committed(list(map(decode_status, metadata)), self._clock())
        for admission in self._handlers:
            admission.untried_at = max(admission.untried_at, self.traffic.untried_on_main_at)

    def traffic_status(self) -> PartitionStatus:
        """What `main`'s commits tell those processes."""
        return self.traffic.status(max(each.untried_at for each in self._handlers))

    def obey(self, directive: Directive) -> None:
        """Obey an operator's directive from the next step on."""
        self._controls.add(directive)

    @property
    def directive_sequence(self) -> int:
        """The highest sequence number among the directives that are obeyed."""
        return self._controls.sequence

    def probe_now(self, level: int) -> None:
        """Let every open breaker of a level probe at once."""
        for admission in self._admissions.values():
            admission.probe_now(level)

    def forget_revoked(self) -> None:
        """Drop the queued jobs of revoked partitions. Fallbacks keep theirs, and the handover waits."""
        for admission in self._admissions.values():
            if not admission.policy.fallback_for:
                admission.forget_revoked()

    def stop(self) -> None:
        """Start only fallbacks from now on. They complete an attempt that has already been made."""
        self._active = [each for each in self._active if each.policy.fallback_for]

    def give_back_claims(self, hung: Iterable[Call]) -> None:
        """Give back every claim, apart from those of the `hung` calls."""
        for pending in filter(None, map(self._running.get, hung)):
            for job in pending.jobs:
                self._leases.forget(job)
        # A call that is still running may yet take effect, so a newer message must wait for its key's lease.
        running = (job.key_lease for pending in self._running.values() for job in pending.jobs)
        self._leases.give_back_all(keep=set(filter(None, running)))

    def breakers(self) -> tuple[BreakerSnapshot, ...]:
        """The state of every handler's breakers."""
        return tuple(breaker for each in self._handlers for breaker in each.breaker.snapshot())

    def holds(self, now: float) -> tuple[Hold, ...]:
        """Every handler's holds."""
        return tuple(hold for each in self._handlers for hold in each.holds(now))

    def outages(self, now: float) -> list[Outage]:
        """Every handler's outage. Call this once for each commit."""
        return [outage for each in self._handlers if (outage := each.outage(now))]

    def rate_limits(self) -> dict[tuple[str, int], float]:
        """The lowest limit of this process, by handler and level."""
        levels = range(len(self._names.stages))
        return {
            (each.policy.name, level): each.limits.per_second(level)
            for each in self._handlers
            for level in levels
        }

    def _unblocked(self) -> list[Admission]:
        """The admissions that may start calls. A handler waits while too much of its output is unsent."""
        full = self._publisher.full_handlers
        active = [each for each in self._active if each.policy.name not in full] if full else self._active
        # A fallback has no claim, so nothing else would keep it from running beside a suspect.
        return (
            [each for each in active if not each.policy.fallback_for] if self._isolation.is_active else active
        )

    def _published(self, call: Call, pending: CallState, seconds: float, faults: Faults) -> None:
        self._apply(call, pending, seconds, faults, self._clock())

    def _apply(self, call: Call, pending: CallState, seconds: float, faults: Faults, now: float) -> None:
        """Finish the jobs that succeeded, and route those that failed."""
        # A call that was cancelled, or whose outputs were dropped at a handover, says nothing of its handler.
        if pending.is_cancelled or (faults and call.outputs and pending.jobs[0].partition.is_closed):
            self._admissions[call.handler].ignore_result(pending, now)
        else:
            self._admissions[call.handler].count_result(pending, faults, now)
        self._observer.called(call, faults, seconds)
        if pending.has_replay:
            self._observer.replay_called(call, faults)
        succeeded = pending.jobs
        if faults:
            succeeded = []
            for index, job in enumerate(pending.jobs):
                if fault := faults[index]:
                    self._failed(job, pending, fault, now)
                else:
                    succeeded.append(job)
        self._succeeded(succeeded, pending.queue.policy)

    def _succeeded(self, jobs: list[Job], policy: Policy) -> None:
        for job in jobs:
            if job.claim:
                self._leases.succeeded(job, policy, partial(_finish, job))
            else:
                _finish(job)

    def _failed(self, job: Job, call: CallState, fault: Fault, now: float) -> None:
        job.partition.work_ended()
        if job.partition.is_closed:
            self._leases.end(job, Operation.GIVE_BACK)  # The partition's new owner runs it again.
        elif call.is_cancelled:
            self._requeue(job, call.queue)
        elif not call.spends_attempt and fault.category.retryable and fault.deferral is None:
            self._leases.end(job, Operation.RELEASE)
            self._observer.probe_repeated(job.delivery, call.queue.policy.name)
            call.queue.add_again(job)
        else:
            self._router.failed(job, call.queue.policy, fault, now)
            self._leases.end(job, Operation.RELEASE)

    def _requeue(self, job: Job, queue: ReadyQueue) -> None:
        """A cancelled call spends no attempt. The job runs again, here or on the partition's next owner."""
        self._leases.end(job, Operation.GIVE_BACK)
        if job.partition.is_revoked:
            return
        if queue.policy.fallback_for:
            job.partition.work_started()
        queue.add_ready(job)


def _are_first_successes(results: list[Result], states: list[CallState]) -> bool:
    """Whether all are successes of one handler on `main` that published nothing, which is the usual case."""
    queue = states[0].queue
    for (call, faults, _), pending in zip(results, states, strict=True):
        if faults or call.outputs or pending.is_cancelled or pending.queue is not queue:
            return False
    return queue.level == MAIN and not queue.policy.fallback_for


def _finish(job: Job) -> None:
    job.partition.work_ended()
    job.finish()
