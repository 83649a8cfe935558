"""Decides which tenants' jobs move from `main` to the waiting topic, so that others can be read."""

from collections.abc import Callable, Collection, Iterable, Mapping

from redrive.core.buffer.partition import Partition
from redrive.core.model.plan import MAIN, Policy
from redrive.core.queues import key_queues
from redrive.core.queues.job import Job
from redrive.core.queues.key_queues import KeyQueues
from redrive.core.queues.tenant_jobs import TenantJobs

# When other tenants' records may be out of reach behind it, a backlog is moved after this many seconds.
# A quick handler gets longer, because it finishes a record sooner than Redrive can move one.
CROWDED_HOLD, _QUICK_CROWDED_HOLD = 0.05, 0.5
# A backlog has at least this many jobs, and this fraction of the queue or one worker's part of it.
_MIN_BACKLOG, _BACKLOG_PART = 8, 1 / 16
# A key whose turns take this many seconds, this often in a row, can be moved faster than it runs.
_SLOW_TURN, _SLOW_TURNS = 0.1, 3
# Such a key is moved when this many of its jobs wait, or when the buffer is full.
_LONG_LINE = 100


def hold_times(partitions: Iterable[Partition], usual: float, *, is_quick: bool) -> dict[Partition, float]:
    """How long a backlog's jobs wait before they are moved, for each partition that can move any."""
    crowded = _QUICK_CROWDED_HOLD if is_quick else CROWDED_HOLD
    return {each: crowded if is_crowded(each) else usual for each in partitions if not each.is_capped}


def choose(
    tenants: Collection[TenantJobs], policy: Policy, is_held: Callable[[str], bool], hold: float, now: float
) -> list[TenantJobs]:
    """The tenants that have waited for `hold`, and are held or have more than their part of the queue."""
    part = sum(len(each.jobs) for each in tenants) * min(_BACKLOG_PART, 1 / policy.concurrency)
    least = max(part, _MIN_BACKLOG, policy.batch.size if policy.batch else 0)
    waited = (each for each in tenants if each.jobs[0].queued_at + hold <= now)
    return [each for each in waited if len(each.jobs) >= least or is_held(each.name)]


def leads_slow_line(job: Job, level: int, queues: Mapping[Partition, KeyQueues], now: float) -> bool:
    """Whether its key's jobs would fill the buffer. Only one of them at a time counts as a backlog."""
    partition = job.partition
    job.slow_turns = job.slow_turns + 1 if now >= job.previous_queued_at + _SLOW_TURN else 0
    if job.slow_turns < _SLOW_TURNS or level != MAIN or partition.is_capped:
        return False
    behind = queues[partition].count_behind(job)
    least = _LONG_LINE if partition.is_fetching else _MIN_BACKLOG
    return behind >= max(least, partition.tracker.count * _BACKLOG_PART)


def is_crowded(partition: Partition) -> bool:
    """Whether the partition has little or no room for more records."""
    return not partition.is_fetching or partition.waiting_jobs >= key_queues.MAX_WAITING_JOBS * 0.9
