"""Sends the spooled records of a replay, and marks their dead letters as replayed in the ledger."""

import random
import time
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from itertools import islice

from redrive.adapters.kafka.admin.cluster import PartitionRef
from redrive.adapters.kafka.consume.membership import Membership
from redrive.adapters.kafka.ledger import LedgerWriter
from redrive.core.model.errors import RedriveError
from redrive.core.stored.ledger import Action
from redrive.core.util.ranges import to_ranges
from redrive.core.util.rate_limiter import RateLimiter
from redrive.ops.base.context import OpsContext
from redrive.ops.changes.outcome import Outcome
from redrive.ops.changes.spool import LAST_STEP, Position, Spool, SpooledRecord
from redrive.ops.reading.snapshot import DlqSnapshot
from redrive.ops.replay.chooser import Chooser

_JOIN_TIMEOUT = 90.0
_COMMIT_EVERY = 1.0


class Replayer:
    """Sends the selected dead letters in batches, and marks each batch in the ledger.

    It joins the replay group and sends only from the partitions that are assigned to it. Concurrent replays
    in one group therefore do not send a dead letter twice. Before each batch it reads the ledger, and leaves
    out the dead letters that any command has marked since they were selected, or that have
    been superseded meanwhile.
    """

    def __init__(
        self,
        context: OpsContext,
        snapshot: DlqSnapshot,
        spool: Spool,
        rate: float | None,
        batch_size: int,
        chooser: Chooser,
    ) -> None:
        self.superseded: set[Position] = set()
        """The selected dead letters that were superseded before their turn came."""
        self._chooser = chooser
        self._context = context
        self._snapshot = snapshot
        self._spool = spool
        self._limiter = RateLimiter(rate) if rate else None
        # A batch holds about one second of records at most, because the group must be polled between batches.
        self._batch_size = min(batch_size, max(int(rate), 1)) if rate else batch_size

    def run(self, group: str, ledger: LedgerWriter, outcome: Outcome, step: int = LAST_STEP) -> None:
        """Send the dead letters of one step as a member of `group`, and count them in `outcome.done`."""
        self._snapshot.require_unchanged()
        self._outcome, self._ledger, self._step = outcome, ledger, step
        with self._context.sender(self._spool.topics) as self._sender:
            for number in range(self._spool.rounds):
                self._round = number
                if self._has_unsent():
                    self._replay_all(group)

    def _replay_all(self, group: str) -> None:
        while True:
            with closing(Membership(self._context.cluster, group, list(self._snapshot.topics))) as member:
                self._replay_assigned(member, group)
            if self._outcome.done == self._outcome.selected:
                return
            self._snapshot.read_later_marks()
            if not self._has_unsent():
                return
            # Another replay owns the remaining partitions. Its filters may differ from these, so join again
            # after a pause and send whatever it leaves.
            time.sleep(random.uniform(1, 4))

    def _has_unsent(self) -> bool:
        positions = self._spool.positions(self._step, self._round)
        return any(self._is_unsent((topic, number), offset) for topic, number, offset in positions)

    def _replay_assigned(self, member: Membership, group: str) -> None:
        """Replay the partitions that are assigned to this member, and start again after a rebalance."""
        seen, deadline = 0, time.monotonic() + _JOIN_TIMEOUT
        while seen != member.assignments or not member.settled:
            self._report_progress()
            member.poll(0.1)
            if member.settled and seen != member.assignments:
                seen = member.assignments
                for ref in sorted(member.owned & self._snapshot.offset_ranges.keys()):
                    self._replay_partition(ref, member, seen)
                deadline = time.monotonic() + _JOIN_TIMEOUT
            elif time.monotonic() > deadline:
                raise RedriveError(
                    f"Cannot join the group {group}. "
                    "Try again: the dead letters that were already replayed are not sent twice."
                )

    def _replay_partition(self, ref: PartitionRef, member: Membership, assignment: int) -> None:
        spooled = self._spool.in_origin_order(ref, self._step, self._round)
        records = (each for each in spooled if self._is_unsent(ref, each.offset))
        commit_at = 0.0
        while self._wait_for_next_batch(member, assignment):
            self.superseded.update(
                each for each in self._chooser.superseded_since() if self._is_unsent(each[:2], each[2])
            )
            # The partition's previous owner marked all that it sent, and other commands can mark at any time.
            self._snapshot.read_later_marks()
            sent = self._send(ref, islice(records, self._batch_size))
            if sent and time.monotonic() < commit_at:
                continue
            commit_at = time.monotonic() + _COMMIT_EVERY
            member.commit(ref, self._chooser.first_pending(ref))
            if not sent:
                return

    def _wait_for_next_batch(self, member: Membership, assignment: int) -> bool:
        """Poll the group until the rate limit allows a batch. Return false if the assignment has changed.

        A poll can hand partitions over, so call this only when every sent record has been marked.
        """
        member.poll()
        while (
            self._limiter
            and not self._limiter.allowance(time.monotonic())
            and member.assignments == assignment
        ):
            self._report_progress()
            member.poll(min(max(self._limiter.free_at - time.monotonic(), 0), 1))
        return member.assignments == assignment

    def _send(self, ref: PartitionRef, batch: Iterable[SpooledRecord]) -> int:
        """Send and mark a batch, and return its length. The batch is streamed, because it may be large."""
        acknowledged: list[int] = []
        unanswered = set[bytes | None]()

        def acknowledge(offset: int, _partition: int, _new_offset: int) -> None:
            acknowledged.append(offset)

        try:
            for each in batch:
                if self._limiter:
                    _throttle(self._limiter)
                if each.partition >= 0:
                    # Kafka may refuse one record and take the next, so a key has one write at a time.
                    if each.key in unanswered:
                        self._sender.flush()
                        unanswered.clear()
                    unanswered.add(each.key)
                on_written = partial(acknowledge, each.offset)
                self._sender.send(each.topic, each.key, each.value, each.headers, on_written, each.partition)
        finally:
            # Mark every acknowledged record, even after Ctrl-C or a rejected write. Otherwise the next replay
            # would send it again.
            try:
                self._sender.flush()
            finally:
                self._mark(ref, acknowledged)
        return len(acknowledged)

    def _mark(self, ref: PartitionRef, offsets: list[int]) -> None:
        self._snapshot.mark(self._ledger, Action.REPLAY, ref, to_ranges(offsets))
        self._outcome.done += len(offsets)
        self._report_progress()

    def _report_progress(self) -> None:
        """The callback may raise to stop the replay, so call this only when every sent record is marked."""
        self._context.progress("Replaying", self._outcome.done, self._outcome.selected)

    def _is_unsent(self, ref: PartitionRef, offset: int) -> bool:
        return not self._snapshot.marked_later(ref, offset) and (*ref, offset) not in self.superseded


def _throttle(limiter: RateLimiter) -> None:
    while not limiter.allowance(time.monotonic()):
        time.sleep(max(limiter.free_at - time.monotonic(), 0))
    limiter.spend(1)
