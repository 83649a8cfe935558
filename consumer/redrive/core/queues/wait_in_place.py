"""Lets a job wait while it keeps its key's turn, so that no later record of the key overtakes it."""

from collections.abc import Callable

from redrive.core.queues.job import Job
from redrive.core.queues.ready_queue import ReadyQueue
from redrive.core.util.timers import Timers


def wait_in_place(job: Job, queue: ReadyQueue, until: float, timers: Timers) -> None:
    """Put the job into `queue` at the time `until`, unless its partition is revoked by then."""
    if not job.partition.is_revoked:
        job.partition.wait_started()
        timers.at(until, job.partition, _end_wait, (job, queue))


def end_waits(is_chosen: Callable[[Job], bool], timers: Timers) -> None:
    """Put the chosen waiting jobs into their queues now."""
    timers.run_early(_end_wait, lambda waiting: is_chosen(waiting[0]))


def _end_wait(waiting: tuple[Job, ReadyQueue]) -> None:
    job, queue = waiting
    job.partition.wait_ended()
    queue.add_ready(job)
