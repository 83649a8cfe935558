"""One partition while a stage owns it."""

import heapq
import math
from collections import deque
from collections.abc import Callable

from redrive.core.checkpoint import Checkpoint
from redrive.core.ledger import Entry
from redrive.core.progress import Progress
from redrive.core.record import PartitionId, Record

# Seen from outside, a retry that has just run looks unfinished until the next commit.
OVERDUE_AFTER = 5.0


class Partition:
    def __init__(self, id: PartitionId, inherited: Checkpoint, commands: list[Entry], *, keyed: bool) -> None:
        self.id = id
        self.progress = Progress(inherited, keyed=keyed)
        self.committed: Checkpoint | None = None
        self.commands = commands
        """Operators' commands that may name its unfinished records."""
        self.paused = False
        self.due: deque[Record] = deque()
        self._waiting: list[tuple[int, int, Record]] = []
        self.busy = 0
        """Calls and forwards under way, which a handover waits for."""
        self.held = 0
        """Jobs that have had their turn and now wait. Each is an open offset in the checkpoint."""
        self.leaving = False
        self.gone = False

    @property
    def next_due(self) -> float:
        return self._waiting[0][0] / 1000 if self._waiting else math.inf

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def wait(self, record: Record) -> None:
        heapq.heappush(self._waiting, (record.due, record.offset, record))

    def collect_due(self, now: float) -> None:
        waiting = self._waiting
        while waiting and waiting[0][0] / 1000 <= now:
            self.due.append(heapq.heappop(waiting)[2])

    def hurry(self, chosen: Callable[[Record], object]) -> None:
        """Make waiting records due. Their own due times stay, for the checkpoint rests on them."""
        hurried = [entry for entry in self._waiting if chosen(entry[2])]
        if hurried:
            self._waiting = [entry for entry in self._waiting if not chosen(entry[2])]
            heapq.heapify(self._waiting)
            self.due += [entry[2] for entry in sorted(hurried)]
