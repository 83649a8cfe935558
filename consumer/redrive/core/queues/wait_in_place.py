"""Jobs that keep their key's turn while they wait."""

from redrive.core.queues.job import Job
from redrive.core.queues.ready_queue import ReadyQueue
from redrive.core.util.timers import Timers


def park(job: Job, station: ReadyQueue, until: float, timers: Timers) -> None:
    if not job.partition.leaving:
        job.partition.held += 1
        timers.at(until, job.partition, _wake, (job, station))


def _wake(parked: tuple[Job, ReadyQueue]) -> None:
    job, station = parked
    job.partition.held -= 1
    station.ready.append(job)
