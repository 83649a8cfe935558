"""Idempotency: a call starts only once the store has granted a claim for each of its messages."""

from collections import defaultdict, deque
from collections.abc import Callable

from redrive.core.idempotency.leases import Leases
from redrive.core.model.errors import Category
from redrive.core.model.failure import Fault
from redrive.core.model.ladder import Reason
from redrive.core.model.observer import Observer
from redrive.core.model.store import GRANTED, Answer, ClaimState, Operation
from redrive.core.queues.job import Call, Job
from redrive.core.queues.ready_queue import ReadyQueue
from redrive.core.queues.wait_in_place import park
from redrive.core.routing.router import Router
from redrive.core.util.timers import Timers

# A message is a suspect after this many lost claims, and is condemned after this many more on its own.
# One death alone would not do: it may be an ordinary kill.
SUSPECT_AFTER = 2
CONDEMN_AFTER = 2

_CRASHED = Fault(Category.POISON, "Crashed", "The process died under this message, also when it ran alone.")
_MOST_AHEAD = 1000
_PACE_WINDOW = 0.1


class _Queue:
    """How many of one station's calls wait for their claims, and how fast its calls start."""

    def __init__(self) -> None:
        self.asking = 0
        self._window_ends = 0.0
        self._started = self._started_before = 0

    def pace(self, started: int, now: float) -> int:
        """About how many calls start in a tenth of a second."""
        if now >= self._window_ends:
            recent = now < self._window_ends + _PACE_WINDOW
            self._window_ends, self._started_before, self._started = (
                now + _PACE_WINDOW,
                recent * self._started,
                0,
            )
        self._started += started
        return max(self._started, self._started_before)


class Claims:
    def __init__(
        self, leases: Leases, router: Router, timers: Timers, observer: Observer, clock: Callable[[], float]
    ) -> None:
        self._leases = leases
        self._router = router
        self._timers = timers
        self._observer = observer
        self._clock = clock
        self._queues: dict[ReadyQueue, _Queue] = defaultdict(_Queue)

    def take(self, station: ReadyQueue, most: int, room: int, now: float) -> list[Call]:
        """Up to `most` calls that hold their claims. Asks for those that follow, up to `room`."""
        queue, calls = self._queues[station], list[Call]()
        while station.claimed and len(calls) < most:
            call = station.claimed.popleft()
            for job in call.jobs:
                if not job.claim or job.claim.valid_until <= now:
                    self._ask(call, now)  # the process was frozen, or the store was away
                    break
            else:
                calls.append(call)
        # Claims are asked for ahead, so that they travel in batches. A crash loses all of them, so a
        # slow handler keeps few.
        ahead = min(
            station.policy.concurrency + min(queue.pace(len(calls), now), _MOST_AHEAD // station.batch_size),
            room - len(calls),
        )
        wanted = ahead - queue.asking - len(station.claimed)
        if wanted > 0 and wanted >= (ahead - station.policy.concurrency) // 4:
            for call in station.take(wanted, now):
                self._ask(call, now)
        return calls

    def answered(self, call: Call) -> None:
        self._queues[call.station].asking -= 1
        job = call.jobs[0]
        plainly_granted = (
            len(call.jobs) == 1 and job.claim and job.claim.answer is GRANTED and not job.partition.leaving
        )
        if not (plainly_granted or self.sift(call)):
            return
        if not call.suspect or len(call.jobs) == 1:
            call.station.claimed.append(call)
            return
        # A batch may have died as a whole, so each of its messages is tried alone.
        for job in call.jobs:
            if job.line and job.line.is_first(job):
                call.station.claimed.append(Call(call.station, [job], suspect=True))
            else:
                self._send_back(job)

    def sift(self, call: Call) -> bool:
        """Deal with the jobs that are not to run now, and tell whether any is left."""
        kept, stopped = [], set[object]()
        for job in call.jobs:
            if stopped and (job.line, job.lane) in stopped:
                self._send_back(job)
            elif self._may_run(job, call):
                kept.append(job)
            elif job.lane is not None:
                stopped.add((job.line, job.lane))  # what follows it must not overtake it
        call.jobs = kept
        return bool(kept)

    def withdraw(self, station: ReadyQueue) -> None:
        """Give back the claims of partitions that are leaving."""
        for call in station.claimed:
            for job in call.jobs:
                if job.partition.leaving:
                    self._leases.end(job, Operation.GIVE_BACK)
            call.jobs = [job for job in call.jobs if not job.partition.leaving]
        station.claimed = deque(call for call in station.claimed if call.jobs)

    def _ask(self, call: Call, now: float) -> None:
        self._queues[call.station].asking += 1
        self._leases.ask(call, Operation.CLAIM, now)

    def _send_back(self, job: Job) -> None:
        """To wait in its lane for a turn of its own."""
        job.following = False
        self._leases.end(job, Operation.GIVE_BACK)

    def _may_run(self, job: Job, call: Call) -> bool:
        assert job.claim is not None
        answer = job.claim.answer
        if answer.state is not ClaimState.GRANTED:
            self._refused(job, call.station, answer)
        elif job.partition.leaving:
            self._leases.end(job, Operation.GIVE_BACK)
        elif answer.lost_alone >= CONDEMN_AFTER:
            self._leases.end(job, Operation.RELEASE)  # so that a replay starts with a clean record
            self._router.condemn(job, call.station.policy.name, Reason.CRASHED, _CRASHED, self._clock())
        elif answer.note and self._router.resume(job, call.station, answer.note):
            self._leases.end(job, Operation.GIVE_BACK)
        else:
            call.suspect |= answer.lost >= SUSPECT_AFTER
            return True
        return False

    def _refused(self, job: Job, station: ReadyQueue, answer: Answer) -> None:
        assert job.claim is not None
        self._leases.drop(job)
        if answer.state is ClaimState.DONE:
            self._observer.duplicate(job, station.policy.name)
            job.settle()
        elif job.line and not job.line.is_first(job):
            job.following = False
        else:
            job.claim.pause = min(2 * job.claim.pause, 1.0)
            park(job, station, self._clock() + job.claim.pause, self._timers)
