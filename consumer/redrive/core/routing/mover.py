"""Holds the jobs of blocked keys on `main` for a few seconds, and then moves them to the waiting topic."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from redrive.core.blocking.blocked_keys import BlockedKeys
from redrive.core.buffer.partition import Partition
from redrive.core.model.envelope import Envelope
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Plan
from redrive.core.queues import key_queues
from redrive.core.queues.job import Job
from redrive.core.queues.key_queues import KeyQueues
from redrive.core.queues.ready_queue import ReadyQueues
from redrive.core.routing.forwarder import Forwarder
from redrive.core.routing.router import Router

HOLD = 3.0
"""Most retries on the first level end within this many seconds, and then nothing is moved. The pause between
two runs of moves also lets the waiting stage finish a busy key, which then runs on `main` again."""
# A buffer may fill at a time when room would not help. The mover then asks again this often.
_CHECK_FULL_EVERY = 0.03


class _Held(NamedTuple):
    queues: KeyQueues
    key: int
    since: float


class Mover:
    """Is asked about each job on `main` whose turn has come.

    A job keeps its key's turn until Kafka acknowledges its move, so a refused move is never overtaken.
    """

    def __init__(
        self,
        plan: Plan,
        queues: ReadyQueues,
        router: Router,
        forwarder: Forwarder,
        observer: Observer,
        clock: Callable[[], float],
    ) -> None:
        self._plan = plan
        self._has_tenants = any(policy.tenant for policy in plan.policies)
        self._router = router
        self._forwarder = forwarder
        self._observer = observer
        self._clock = clock
        self._held: dict[Partition, dict[Job, _Held]] = {}  # oldest first
        # For each partition: how many more of its latest held jobs were freed than were moved.
        self._freed_over_moved = Counter[Partition]()
        self.next_step = math.inf
        """When to call `step`."""
        self._queues = [queues[policy.name][MAIN] for policy in plan.policies]
        for queue in self._queues:
            queue.use_gate(self)

    @property
    def is_holding(self) -> bool:
        """Whether any job is held."""
        return any(self._held.values())

    def held_jobs(self) -> Iterator[tuple[str, Job]]:
        """Yield each held job and the later jobs of its key, with the names of their handlers."""
        for held in self._held.values():
            for first, each in held.items():
                for job in each.queues.line_of(first):
                    assert isinstance(job.key_order, KeyQueues)
                    yield job.key_order.handler, job

    def is_blocked(self, job: Job, handler: str) -> bool:
        """Whether `takes` would take the job."""
        blocked, record = _blocked_keys(job.partition), job.record
        key = blocked.ids.of(handler, record, record.key)
        return blocked.ids.is_ordered(record.key) and (
            record.headers_unreadable or _must_wait(blocked, key, job)
        )

    def takes(self, job: Job, queues: KeyQueues, previous: Job | None = None) -> bool:
        """Take over a job unless it may run. `previous` is the job of its key that has just finished."""
        partition, record = job.partition, job.record
        if job.key is None:
            return False
        blocked = _blocked_keys(partition)
        key = blocked.ids.of(queues.handler, record, record.key)
        if record.headers_unreadable:
            self._router.dead_letter_unreadable(job, queues.handler, self._clock())
        elif not _must_wait(blocked, key, job):
            return False
        else:
            self._hold_or_move(job, _Held(queues, key, self._clock()), previous)
        return True

    def looked(self, partition: Partition) -> None:
        """Let the partition's held jobs run whose keys the latest look has freed."""
        blocked, held = _blocked_keys(partition), self._held.get(partition, {})
        freed = [job for job, each in held.items() if not _must_wait(blocked, each.key, job)]
        self._count(partition, len(freed))
        for job in freed:
            partition.wait_ended()
            held.pop(job).queues.make_ready(job)
        for queue in self._queues if blocked.may_block else ():
            queue.ask_gate_again(partition)
        if held and not partition.is_capped:
            blocked.want_look()
            self.next_step = min(self.next_step, self._next_step_for(partition))

    def step(self, now: float) -> None:
        """Move the jobs that have been held long enough, or that take room which other jobs need."""
        for partition, held in self._held.items():
            hold = self._hold_time(partition)
            self._move_held(partition, [job for job, each in held.items() if each.since + hold <= now])
            self._move_excess(partition)
            if not partition.is_fetching:
                self._make_room(partition)
        self._set_next_step()

    def take_capped(self, partition: Partition, cutoff: float) -> list[tuple[Job, str]]:
        """Give up the held jobs that cannot be moved and were written by `cutoff`, each with its handler."""
        held = self._held.get(partition, {}) if partition.is_capped else {}
        jobs = [job for job in held if 0 < job.record.timestamp <= cutoff]
        for _ in jobs:
            partition.wait_ended()
        return [(job, held.pop(job).queues.handler) for job in jobs]

    def forget_revoked(self) -> None:
        """Drop the jobs of revoked partitions. Their next owner reads them again."""
        self._held = {partition: held for partition, held in self._held.items() if not partition.is_revoked}
        self._freed_over_moved = Counter({each: self._freed_over_moved[each] for each in self._held})
        self._set_next_step()

    def _hold_or_move(self, job: Job, held: _Held, previous: Job | None) -> None:
        partition, now = job.partition, self._clock()
        blocked, since = _blocked_keys(partition), previous.moving_since if previous else None
        if blocked.is_behind_copy(held.key, job.record.offset):
            is_moved = since is not None or (not partition.is_fetching and self._room_helps(held.queues))
        else:
            # The waiting stage is at work on this key, and can only finish it if the moves stop for a while.
            is_moved = since is not None and now < since + HOLD
        # A full buffer would keep other tenants' records unread.
        is_moved |= self._has_tenants and not partition.is_fetching
        if is_moved and not partition.is_capped:
            self._move(job, held, now if since is None else since)
            return
        if partition not in self._held:
            self._held[partition] = {}
            partition.when_full(partial(self._make_room, partition))
        self._held[partition][job] = held
        partition.wait_started()
        blocked.want_look()
        self._move_excess(partition)
        self.next_step = min(self.next_step, self._next_step_for(partition))

    def _is_freed_quickly(self, partition: Partition) -> bool:
        """Whether many jobs are held, and most of the latest were freed before they had to be moved.

        No job is then moved early, because moves would take the CPU from the retries that free the keys.
        """
        is_many = len(self._held.get(partition, ())) > key_queues.MAX_WAITING_JOBS // 4
        return is_many and self._freed_over_moved[partition] >= 0 and not self._has_tenants

    def _hold_time(self, partition: Partition) -> float:
        """Other keys may be waiting for room behind many held jobs, so those get less time."""
        return HOLD / 2 if self._is_freed_quickly(partition) else HOLD

    def _count(self, partition: Partition, freed: int) -> None:
        """Count freed jobs, or moved ones as a negative number. The bounds make older jobs stop counting."""
        most = key_queues.MAX_WAITING_JOBS // 4
        self._freed_over_moved[partition] = min(max(self._freed_over_moved[partition] + freed, -most), most)

    def _room_helps(self, queues: KeyQueues) -> bool:
        """Whether reading more records could start a call sooner. It cannot if the only handler has work."""
        has_work = len(self._queues) == 1 and queues.has_jobs
        return not (has_work or self._is_freed_quickly(queues.partition))

    def _make_room(self, partition: Partition) -> None:
        blocked, held = _blocked_keys(partition), self._held.get(partition, {})
        behind = [
            job
            for job, each in held.items()
            if self._room_helps(each.queues) and blocked.is_behind_copy(each.key, job.record.offset)
        ]
        self._move_held(partition, list(held) if self._has_tenants else behind)
        if held:
            self.next_step = min(self.next_step, self._clock() + _CHECK_FULL_EVERY)

    def _move_excess(self, partition: Partition) -> None:
        """Each held job is an open offset. Leave half of that limit for forwards, unless jobs leave soon."""
        held = self._held[partition]
        excess = len(held) - key_queues.MAX_WAITING_JOBS // 2
        if excess > 0 and not self._is_freed_quickly(partition):
            self._move_held(partition, list(islice(held, excess)))

    def _move_held(self, partition: Partition, jobs: list[Job]) -> None:
        for job in () if partition.is_capped else jobs:
            partition.wait_ended()
            self._count(partition, -1)
            self._move(job, self._held[partition].pop(job), self._clock())

    def _move(self, job: Job, held: _Held, since: float) -> None:
        job.moving_since = since
        self.move(job, held.queues.handler)

    def move(self, job: Job, handler: str) -> None:
        """Move a job that has its key's turn to the waiting topic."""
        names, record, blocked = self._plan.names, job.record, _blocked_keys(job.partition)
        assert names.waiting is not None
        topic = names.topic(names.waiting, record.topic)
        # A key's copies must stay in one partition, even if the topic has gained partitions.
        if (number := blocked.waiting_partition(blocked.ids.of(handler, record, record.key))) is None:
            number = record.partition % max(blocked.look.partitions.get(topic, 1), 1)
        due, generation = int(self._clock() * 1000), job.partition.generation
        envelope = Envelope(names.group, handler, record.location, due=due, generation=generation)
        self._observer.moved(job.delivery, envelope)
        self._forwarder.send(job, topic, envelope, number)

    def _next_step_for(self, partition: Partition) -> float:
        if partition.is_capped or not (held := self._held[partition]):
            return math.inf
        hold_ends = next(iter(held.values())).since + self._hold_time(partition)
        return hold_ends if partition.is_fetching else min(hold_ends, self._clock() + _CHECK_FULL_EVERY)

    def _set_next_step(self) -> None:
        self.next_step = min(map(self._next_step_for, self._held), default=math.inf)


def _blocked_keys(partition: Partition) -> BlockedKeys:
    assert partition.blocked is not None
    return partition.blocked


def _must_wait(blocked: BlockedKeys, key: int, job: Job) -> bool:
    return blocked.is_behind_copy(key, job.record.offset) or blocked.waiting_partition(key) is not None
