"""One partition while a stage owns it."""

from collections import deque
from collections.abc import Callable

from redrive.core.buffer.delay_queue import DelayQueue
from redrive.core.buffer.progress import Progress
from redrive.core.buffer.spill import Spill
from redrive.core.model.record import PartitionId, Record
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.ledger import Action, Entry
from redrive.core.util.ranges import includes

# Seen from outside, a retry that has just run looks unfinished until the next commit.
OVERDUE_AFTER = 5.0


class Partition:
    def __init__(self, id: PartitionId, progress: Progress, stow: Spill, commands: list[Entry]) -> None:
        self.id = id
        self.progress = progress
        self.stow = stow
        self.waiting = DelayQueue(progress, stow)
        self.due: deque[Record] = deque()
        self.commands = commands
        """Operators' commands that may name its unfinished records."""
        self.room_makers: list[Callable[[], None]] = []
        """Each may stow some records when the partition's share of the buffer is full."""
        self.committed: Checkpoint | None = None
        self.busy = 0
        """Calls and forwards under way, which a handover waits for."""
        self.held = 0
        """Jobs that have had their turn and now wait. Each is an open offset in the checkpoint."""
        self.paused = False
        self.leaving = False
        self.gone = False

    def commanded(self, offset: int) -> set[Action]:
        """What operators have ordered for a record."""
        return {each.action for each in self.commands if includes(each.offsets, offset)}
