"""Applies an inherited checkpoint to the records that are read. A mistake in this file loses records."""

from collections import deque

from redrive.core.model.record import Record
from redrive.core.stored.checkpoint import Checkpoint


class CheckpointReader:
    """Tells which records a checkpoint shows as finished. It must be given them in offset order."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._open = deque(checkpoint.open)
        self._open_keys: set[bytes] = set()
        self._trusted = True

    def is_finished(self, record: Record) -> bool:
        """Whether the previous owner has finished this record."""
        keyed = self._checkpoint.keyed
        while self._open and self._open[0] < record.offset:
            # Compaction has removed an open record. In a keyed checkpoint it stood for the later records
            # of its key. That key is unknown now, so any later record may be unfinished.
            self._open.popleft()
            self._trusted &= not keyed
        if self._open and self._open[0] == record.offset:
            self._open.popleft()
            if keyed and record.key is not None:
                self._open_keys.add(record.key)
            return False
        return self._trusted and record.due <= self._checkpoint.due_by and record.key not in self._open_keys
