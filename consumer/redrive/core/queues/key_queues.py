"""Turn-taking: the jobs of one key form a lane, and only the first of a lane may run."""

from collections import deque
from collections.abc import Callable
from itertools import islice

from redrive.core.buffer.partition import Partition
from redrive.core.buffer.spill import Spilled
from redrive.core.model.plan import MAIN, Ordering
from redrive.core.queues.job import Job

# About as many open offsets as are sure to fit into a commit's metadata.
MOST_HELD = 1000
_MOST_BEHIND = 50


class KeyQueues:
    """One handler's due jobs from one partition.

    A job joins its lane only when a call is wanted. Jobs therefore start in offset order, and the open
    offsets of a checkpoint are few, however many keys wait in the buffer.
    """

    def __init__(self, partition: Partition, ordering: Ordering, ready: deque[Job]) -> None:
        self.partition = partition
        self.fresh: deque[Job] = deque()
        self._ready = ready
        self._lanes: dict[object, deque[Job]] = {}
        self._strict = ordering is Ordering.STRICT
        self._by_key = ordering is not Ordering.NONE and ordering is not Ordering.PARTITION
        self._shared_lane = partition.id if ordering is Ordering.PARTITION else None
        if self._strict and partition.id.level == MAIN:
            partition.room_makers.append(self._stow_blocked)

    def advance(self, wanted: int) -> None:
        """Give up to `wanted` fresh jobs their turn."""
        if self.partition.held >= MOST_HELD and self.partition.id.level == MAIN:
            return
        fresh, lanes, ready = self.fresh, self._lanes, self._ready
        while fresh and wanted:
            job = fresh.popleft()
            job.lane = lane = job.record.key if self._by_key else self._shared_lane
            if lane in lanes:
                lanes[lane].append(job)
                continue
            if lane is not None:
                lanes[lane] = deque((job,))
            ready.append(job)
            wanted -= 1

    def leave(self, job: Job) -> None:
        """End a job's turn, and give it to the next of its lane."""
        if job.lane is None:
            return
        lane = self._lanes[job.lane]
        if len(lane) == 1:
            del self._lanes[job.lane]
        elif lane[0] is not job:
            lane.remove(job)
        else:
            lane.popleft()
            if not lane[0].following and not self.partition.leaving:
                self._ready.append(lane[0])
        job.lane = None

    def extract(self, chosen: Callable[[Job], bool]) -> list[Job]:
        """Take out the chosen jobs that wait for their turn."""
        jobs = extract(self.fresh, chosen)
        for lane in self._lanes.values():
            first = lane.popleft()
            jobs += extract(lane, lambda job: not job.following and chosen(job))
            lane.appendleft(first)
        for job in jobs:
            job.lane = None
        return jobs

    def is_first(self, job: Job) -> bool:
        return job.lane is None or self._lanes[job.lane][0] is job

    def followers(self, job: Job) -> int:
        """How many jobs may go into a batch behind `job`. Under strict order none: it may fail."""
        return 0 if job.lane is None or self._strict else len(self._lanes[job.lane]) - 1

    def take_followers(self, job: Job, most: int) -> list[Job]:
        lane = self._lanes[job.lane]
        if len(lane) == 1 or self._strict:
            return []
        taken = list(islice(lane, 1, 1 + most))
        for follower in taken:
            follower.following = True
        return taken

    def unstow(self, job: Job) -> bool:
        """Bring back the jobs that follow the first of a lane."""
        stowed = self.partition.stow.take(job.behind)
        if stowed is None:
            return False
        lane = self._lanes[job.lane]
        lane.popleft()
        lane.extendleft(
            Job(self.partition, record, self, None, id, None, job.lane) for record, id in reversed(stowed)
        )
        lane.appendleft(job)
        job.behind = 0
        return True

    def _stow_blocked(self) -> None:
        for lane in self._lanes.values():
            if lane[0].envelope and len(lane) > 1:  # its first job retries in place
                self._stow_tail(lane)

    def _stow_tail(self, lane: deque[Job]) -> None:
        """Of the jobs that have come since the last time, keep one in every few as an anchor."""
        tail: list[Job] = []
        while len(lane) > 1 and not lane[-1].behind:
            tail.append(lane.pop())
        stow, anchors, additions = self.partition.stow, [lane[-1]], dict[int, list[Spilled]]()
        slots = [lane[-1].behind or stow.new_slot()]
        for job in reversed(tail):
            added = additions.get(slots[-1], [])
            if stow.held_in(slots[-1]) + len(added) >= _MOST_BEHIND or self.partition.progress.is_shared(
                job.record
            ):
                anchors.append(job)
                slots.append(stow.new_slot())
            else:
                additions[slots[-1]] = [*added, (job.record, job.identity)]
        if not stow.put(additions):
            lane.extend(reversed(tail))
            return
        lane.extend(anchors[1:])
        for anchor, slot in zip(anchors, slots, strict=True):
            anchor.behind = slot if stow.held_in(slot) else 0


def extract(queue: deque[Job], chosen: Callable[[Job], bool]) -> list[Job]:
    jobs, taken = list(queue), list[Job]()
    queue.clear()
    for job in jobs:
        (taken if chosen(job) else queue).append(job)
    return taken
