"""Writes checkpoints that are too large for a commit into the partitions that they describe."""

import time
from dataclasses import replace
from typing import NamedTuple

from redrive.adapters.kafka.admin.cluster import PartitionRef
from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.errors import TIMEOUT
from redrive.adapters.kafka.produce.sender import Sender
from redrive.core.model.errors import RedriveError
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.checkpoint_records import split

# This bounds what a long incident adds to a partition.
_BYTES_PER_SECOND = 30_000


class _Written(NamedTuple):
    checkpoint: Checkpoint
    offsets: tuple[int, ...]
    next_at: float


class CheckpointWriter:
    """Creates its producer when the first large checkpoint comes, which in most services is never."""

    def __init__(self, clients: Clients, stage_group: str) -> None:
        self._clients = clients
        self._group = stage_group
        self._sender: Sender | None = None
        self._written: dict[PartitionRef, _Written] = {}

    def is_due(self, ref: PartitionRef) -> bool:
        """Whether enough time has passed since the partition's last write."""
        return ref not in self._written or time.monotonic() >= self._written[ref].next_at

    def write(self, ref: PartitionRef, checkpoint: Checkpoint) -> tuple[int, ...]:
        """Return the offsets of the records that hold the checkpoint. A failure raises RedriveError."""
        finished = replace(checkpoint, witness=None, levels=())
        if (last := self._written.get(ref)) and last.checkpoint == finished:
            return last.offsets
        # The stage does not poll meanwhile, so a write must not be tried for long.
        self._sender = self._sender or Sender(self._clients, delivery_timeout_ms=int(TIMEOUT * 1000))
        records, offsets = split(checkpoint, self._group, time.time()), list[int]()
        try:
            for value, headers in records:
                self._sender.send(ref[0], None, value, headers, lambda _, at: offsets.append(at), ref[1])
                self._sender.flush()  # Several in one batch could be more than the topic allows.
        except RedriveError:
            self.close()
            raise
        next_at = time.monotonic() + sum(len(value) for value, _ in records) / _BYTES_PER_SECOND
        self._written[ref] = _Written(finished, tuple(offsets), next_at)
        return tuple(offsets)

    def forget(self, ref: PartitionRef) -> None:
        """The stage has given up the partition."""
        self._written.pop(ref, None)

    def close(self) -> None:
        """Close the producer, if there is one."""
        sender, self._sender = self._sender, None
        if sender:
            sender.close()
