"""Warns when a replay or a discard selects dead letters that an operator has already dealt with."""

from array import array
from bisect import bisect_left
from collections import defaultdict

from redrive.adapters.kafka.admin.cluster import PartitionRef
from redrive.core.model.dead_letter import Status
from redrive.core.model.record import Record
from redrive.core.stored.ledger import Action
from redrive.ops.base.context import OpsContext
from redrive.ops.history import entries_by_partition

_CONSEQUENCES = {
    (Action.REPLAY, Status.REPLAYED): "Another replay can run the handler a second time.",
    (Action.REPLAY, Status.DISCARDED): "Someone decided not to replay, and the history may say why.",
    (Action.DISCARD, Status.REPLAYED): "A discard does not undo a replay. The history keeps both.",
    (Action.DISCARD, Status.DISCARDED): "Another discard only adds to the history.",
}


class Repeats:
    """Counts the selected dead letters that are not pending."""

    def __init__(self, context: OpsContext, action: Action) -> None:
        self._context = context
        self._action = action
        self._replayed = 0
        self._discarded = defaultdict[PartitionRef, "array[int]"](lambda: array("q"))

    def add(self, record: Record, status: Status) -> None:
        """Count a selected dead letter."""
        if status is Status.REPLAYED:
            self._replayed += 1
        elif status is Status.DISCARDED:
            self._discarded[record.topic, record.partition].append(record.offset)

    def warnings(self) -> list[str]:
        """Return the notes for the preview."""
        counts = {
            Status.REPLAYED: self._replayed + self._replayed_before_discard(),
            Status.DISCARDED: sum(map(len, self._discarded.values())),
        }
        return [
            f"{count:,} of them {'was' if count == 1 else 'were'} already {status}. "
            + _CONSEQUENCES[self._action, status]
            for status, count in counts.items()
            if count
        ]

    def _replayed_before_discard(self) -> int:
        """A status names only the latest action, so the earlier ones come from the ledger."""
        entries, count = entries_by_partition(self._context) if self._discarded else {}, 0
        for ref, added in self._discarded.items():
            offsets = array("q", sorted(added))
            replayed = bytearray(len(offsets))
            for entry in entries[ref]:
                for start, end in entry.offsets if entry.action is Action.REPLAY else ():
                    low, high = bisect_left(offsets, start), bisect_left(offsets, end)
                    replayed[low:high] = b"\1" * (high - low)
            count += replayed.count(1)
        return count
