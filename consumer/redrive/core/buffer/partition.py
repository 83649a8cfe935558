"""The state of one partition while a stage owns it."""

from collections import deque
from collections.abc import Callable, Mapping
from zlib import crc32

from redrive.core.blocking.blocked_keys import BlockedKeys
from redrive.core.buffer.arrival_queue import ArrivalQueue
from redrive.core.buffer.commands import PartitionCommands
from redrive.core.buffer.delay_queue import DelayQueue
from redrive.core.buffer.offset_tracker import OffsetTracker
from redrive.core.buffer.partition_effects import Commit
from redrive.core.buffer.share import BufferShare
from redrive.core.buffer.spill import Spill
from redrive.core.buffer.waiting_queue import WaitingQueue
from redrive.core.model.plan import MAIN
from redrive.core.model.record import Fetch, PartitionId, Record
from redrive.core.model.snapshot import OVERDUE_AFTER, PartitionSnapshot, Stop
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.stored.ledger import Action
from redrive.core.stored.partition_status import PartitionStatus

# Stopping a partition throws away what the Kafka client has prefetched for it. So fetching starts again
# only when the partition uses less than this fraction of its share, and not for every record that ends.
_REFILL_BELOW = 0.8
# No call starts until the inherited checkpoint has been read to its end. On the way there, records that
# arrive when this fraction of the share is in use go to the scratch file.
_CATCH_UP_IN_MEMORY = 0.5
# A deleted partition's records are loaded from the scratch file up to this multiple of its share.
_RESCUED_SHARES = 4
# Above this fraction of the share, retries from the scratch file may have to wait for room.
_CROWDED = 0.7


class Partition:
    """Buffers a partition's records until they are due, and counts the work that is under way for them."""

    def __init__(
        self,
        id: PartitionId,
        group: str,
        tracker: OffsetTracker,
        spill: Spill,
        share: BufferShare,
        commands: PartitionCommands,
        blocked: BlockedKeys | None,
        waiting: WaitingQueue | None,
    ) -> None:
        self.id, self.level = id, id.level
        self._ref = id.topic, id.number
        self.tracker = tracker
        self.spill = spill
        self.blocked = blocked
        """It is `None` on a level, and in a service that has no levels."""
        self.generation = ""
        """If the plan `tracks_keys`: a hash of a source's topic id, and when this owner took it over.

        Offsets can be compared only within one id. The time says which of two ids is the newer.
        """
        self._may_be_deleted = False
        self._group = group
        self._share = share
        self._commands = commands
        self.waiting = waiting
        self._queue = (
            (ArrivalQueue if id.level == MAIN else DelayQueue)(tracker, spill)
            if self.waiting is None
            else self.waiting
        )
        self._due: deque[Record] = deque()
        self._on_full: Callable[[], None] | None = None if self.waiting is None else self.waiting.spill_all
        self._committed: Commit | None = None
        self.in_flight = 0
        """How many jobs are in a call or a forward. A handover waits for them."""
        self.waiting_jobs = 0
        """How many jobs have had their turn and now wait, for a forward, a claim or a blocked key.

        Each of them is an open offset in the checkpoint.
        """
        self.is_fetching = True
        """False from when the partition's share of the buffer fills until it has room again."""
        self._next_size = 0  # of the record that did not fit
        self.is_revoked = False
        """Whether the partition is being handed over, or has been. No new call starts for it."""
        self.is_closed = False
        """Whether the handover is over, or too late. Results that arrive now cannot be committed."""

    def begin_generation(self, topic_id: str, now: float) -> None:
        """Set `generation`, for an owner that has just taken the partition over."""
        self.generation = f"{crc32(topic_id.encode()):08x}{int(now * 1000)}"

    def keep_unfinished(self) -> None:
        """Have the final commit carry the unfinished records, because Kafka may have lost them."""
        self._may_be_deleted = True

    # Reading from Kafka

    def receive(self, fetch: Fetch, now: float) -> None:
        """Take in the records that fit the partition's share. If some do not, fetching stops."""
        tracker, was_catching_up = self.tracker, not self.tracker.caught_up
        if self._receive_all(fetch.records) or self._receive_each(fetch.records, now, was_catching_up):
            tracker.skip_to(fetch.end)
        self._share.end_reservation(tracker)
        self._flush(now, was_catching_up)
        if self.is_fetching and self._must_load_first():
            self._stop_fetching(0)

    @property
    def can_refill(self) -> bool:
        """Whether a partition that has stopped fetching uses little enough of its share to start again."""
        return self._has_room(_REFILL_BELOW) and not self._must_load_first()

    @property
    def must_borrow(self) -> bool:
        """Whether the next record would take the partition above its share."""
        return self.tracker.bytes + self._next_size > self._share.bytes

    def restart_fetching(self) -> bool:
        """Start fetching again. Returns False if the stage has no room to lend for the next record."""
        self.is_fetching = self._share.request(self.tracker, self._next_size, reserve=True)
        return self.is_fetching

    def when_full(self, make_room: Callable[[], None]) -> None:
        """Call `make_room` whenever the share fills."""
        self._on_full = make_room

    @property
    def is_capped(self) -> bool:
        """Whether the partition has so many unfinished copies in other stages that it must add no more."""
        return self.blocked is not None and self._ref in self.blocked.look.capped

    # Releasing records that are due

    def take_due(self, now: float, is_ready: Callable[[Record], bool] | None) -> list[Record]:
        """Remove and return the records that are due, up to the first for which `is_ready` is false."""
        due = self._due
        due += self._queue.take_due(now, self._may_load, self._commands.actions_for)
        if is_ready is None:
            records = list(due)
            due.clear()
            return records
        records = []
        while due and is_ready(due[0]):
            records.append(due.popleft())
        return records

    def take_expired(self, cutoff: float) -> list[Record]:
        """Remove and return waiting records that are blocked, and were written by `cutoff`."""
        return [] if self.waiting is None else self.waiting.take_expired(cutoff, self._may_load)

    @property
    def has_due(self) -> bool:
        """Whether `take_due` has left due records behind."""
        return bool(self._due)

    def next_due(self, now: float) -> float:
        """When the next delayed retry needs attention."""
        return self._queue.next_time(now)

    def apply_commands(self) -> None:
        """End the wait of every retry that an operator's command names."""
        if isinstance(self._queue, DelayQueue):
            self._due += self._queue.make_due(self._commands.actions_for)

    def is_sent_to_dlq(self, record: Record) -> bool:
        """Whether an operator has asked for this record to be dead-lettered."""
        return bool(self._commands) and Action.DEAD_LETTER in self._commands.actions_for(record.offset)

    # Counting work

    def work_started(self) -> None:
        """A job has gone into a call or a forward."""
        self.in_flight += 1

    def work_ended(self) -> None:
        """A job's call or forward has ended, whatever its result."""
        self.in_flight -= 1

    def wait_started(self) -> None:
        """A job has begun to wait: see `waiting_jobs`."""
        self.waiting_jobs += 1

    def wait_ended(self) -> None:
        """A job's wait is over."""
        self.waiting_jobs -= 1

    # Committing and handing over

    @property
    def status(self) -> PartitionStatus | None:
        """The status in the latest commit."""
        return self._committed.status if self._committed else None

    def next_commit(self, status: PartitionStatus | None) -> Commit | None:
        """What to commit, or `None` if neither the checkpoint nor the status has changed."""
        commit = Commit(self.id, self.tracker.checkpoint(), status=status)
        if commit == self._committed:
            return None
        self._committed = commit
        self._commands.forget_below(commit.checkpoint.offset)
        return commit

    def revoke(self) -> None:
        """Begin the handover."""
        self.is_revoked = True

    def abandon(self) -> None:
        """Another process may own the partition already, so nothing more may be written for it."""
        self.is_revoked = self.is_closed = True

    def close(self) -> Commit:
        """End the handover, and return the final commit."""
        checkpoint, records = self.tracker.checkpoint(), []
        if self._may_be_deleted:
            singles = [] if self.waiting is None else self.waiting.spilled_slots()
            self.spill.load_all(singles, _RESCUED_SHARES * self._share.bytes)
            records = self.tracker.in_memory()
        self.is_closed = True
        self.spill.close()
        if self.waiting is not None:
            self.waiting.close()
        self._share.forget(self.tracker)
        left_out = self.spill.count if records else 0
        return Commit(self.id, checkpoint, True, None, self.in_flight > 0, records, left_out)

    def snapshot(
        self, now: float, stopped: Mapping[int, Stop], *, is_held: bool, is_paused: bool
    ) -> PartitionSnapshot:
        """The partition's counts, as plain values. `stopped` has the due records that may not run."""
        tracker, is_main = self.tracker, self.level == MAIN
        blocked = sum(cause is Stop.BLOCKED_KEY for cause in stopped.values())
        held = len(stopped) - blocked
        # A stopped job that has had its turn is among the waiting jobs too, and must not count twice.
        waiting_jobs = max(self.waiting_jobs - held, blocked)
        # When stopped records crowd the buffer, those that cannot be loaded wait for the same cause.
        is_crowded = not self._has_room(_CROWDED) and 2 * held >= tracker.count > 0
        return PartitionSnapshot(
            self.id,
            tracker.position,
            unfinished=tracker.count + self.spill.count,
            waiting=waiting_jobs + self.spill.count if is_main else len(self._queue),
            overdue=0 if is_main else tracker.count_due_before(int((now - OVERDUE_AFTER) * 1000), stopped),
            oldest_timestamp=tracker.oldest_timestamp,
            buffer_used=min(max(tracker.count / self._share.records, tracker.bytes / self._share.bytes), 1),
            is_held=is_held or is_crowded,
            first_waiting=None if is_paused else self._first_waiting(stopped),
            stopped=held,
            blocked_since=None if self.waiting is None else self.waiting.blocked_since,
            blocked_keys=0 if self.waiting is None else self.waiting.blocked_keys,
            is_capped=self.is_capped,
        )

    def _first_waiting(self, stopped: Mapping[int, Stop]) -> int | None:
        offsets = self.tracker.offsets if self.waiting is None else self.waiting.released
        # A tenant that hangs has no alert of its own until its breaker opens.
        waiting = (each for each in offsets if each not in stopped or stopped[each] is Stop.TENANT_HANGS)
        is_full_of_paused = not self.is_fetching and Stop.PAUSE in stopped.values()
        return min(waiting, default=None if is_full_of_paused else self.tracker.position)

    def _has_room(self, fraction: float = 1.0) -> bool:
        return self.tracker.is_below(self._share.records * fraction, self._share.bytes * fraction)

    def _receive_all(self, records: list[Record]) -> bool:
        """The usual case on `main`, done quickly: every record is new, and all of them fit."""
        if not (isinstance(self._queue, ArrivalQueue) and self.tracker.caught_up):
            return False
        size = sum([record.size for record in records])
        if not self.tracker.is_below(self._share.records - len(records) + 1, self._share.bytes - size):
            return False
        self.tracker.read_all(records, size)
        self._queue.add_all(records)
        return True

    def _receive_each(self, records: list[Record], now: float, catching_up: bool) -> bool:
        """Take in records one by one. Returns False, and stops fetching, at the first that does not fit."""
        tracker, max_records, max_bytes = self.tracker, self._share.records, self._share.bytes
        for record in records:
            fits = tracker.is_below(max_records, max_bytes - record.size)
            if not (fits or self._make_room(record.size, now, catching_up)):
                self._stop_fetching(record.size)
                return False
            if self.level != MAIN:
                self._receive_retry(record)
            elif tracker.read(record):
                self._queue.add(record)
        return True

    def _may_load(self, size: int, fraction: float) -> bool:
        if self._on_full and not self._has_room():
            self._on_full()
        return self._has_room(fraction) and self._share.request(self.tracker, size)

    def _must_load_first(self) -> bool:
        """Records that were spilled on the way to the inherited checkpoint's end go before any later ones."""
        return isinstance(self._queue, ArrivalQueue) and self._queue.has_spilled and self.tracker.caught_up

    def _stop_fetching(self, next_size: int) -> None:
        self.is_fetching, self._next_size = False, next_size

    def _flush(self, now: float, catching_up: bool) -> None:
        self._queue.flush(now, spill_all=catching_up and not self._has_room(_CATCH_UP_IN_MEMORY))

    def _make_room(self, size: int, now: float, catching_up: bool) -> bool:
        """Spill what can be spilled. Returns whether a record of `size` may then be taken in."""
        if not self._has_room() or (self.waiting and self.tracker.bytes + size > self._share.bytes):
            self._flush(now, catching_up)
            if self._on_full:
                self._on_full()
            if not self._has_room(_REFILL_BELOW):
                return False
        return self._share.request(self.tracker, size)

    def _receive_retry(self, record: Record) -> None:
        block = HeaderBlock(record)
        if block.group not in ("", self._group):
            return  # Several groups may share a retry topic, and this record is another group's.
        record.due = block.due if self.waiting is None else 0
        block.pack()
        if not self.tracker.read(record):
            return
        if self._commands and self.waiting is None and self._commands.actions_for(record.offset):
            self._due.append(record)
        else:
            self._queue.add(record)
