"""Writes one stage's checkpoints as records, and knows which partitions' latest records are out of date."""

import time
from dataclasses import dataclass, replace

from redrive.adapters.kafka.admin.cluster import Cluster, PartitionRef
from redrive.adapters.kafka.consume.starts import checkpoint_places
from redrive.adapters.kafka.errors import TIMEOUT
from redrive.adapters.kafka.produce.sender import Sender
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import MAIN, Names
from redrive.core.model.record import Record, last_header
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.checkpoint_records import GROUP, split

# This bounds what a long incident adds to a partition.
_BYTES_PER_SECOND = 30_000
# A source may keep records longer than the waiting topic does, so an idle partition's record is renewed.
_RENEW_AFTER = 86_400


@dataclass
class _Saved:
    """A partition's latest saved checkpoint. `at` is in epoch seconds, and is 0 if there is none."""

    checkpoint: Checkpoint
    at: int
    offsets: tuple[int, ...] = ()
    next_at: float = 0.0
    last_copy: int = -1
    """The offset of the last record read that is not itself a checkpoint."""


class CheckpointWriter:
    """Creates its producer at the first write."""

    def __init__(self, cluster: Cluster, names: Names, level: int) -> None:
        self._cluster, self._names, self._level = cluster, names, level
        self._sender: Sender | None = None
        self._saved: dict[PartitionRef, _Saved] = {}

    def take_over(self, ref: PartitionRef, inherited: Checkpoint) -> None:
        """The stage has been given the partition."""
        is_start = not (inherited.offset or inherited.end or inherited.initial_partitions)
        # At the very start there is nothing to save.
        self._saved[ref] = _Saved(_progress(inherited), int(time.time()) if is_start else inherited.saved)

    def read(self, ref: PartitionRef, records: list[Record]) -> None:
        """Note what a retry stage has read, before the engine changes the headers."""
        copies = (
            each for each in reversed(records) if last_header(each.headers, "redrive-group") != GROUP.encode()
        )
        if self._level != MAIN and (copy := next(copies, None)):
            self._saved[ref].last_copy = copy.offset

    def saved_at(self, ref: PartitionRef, checkpoint: Checkpoint) -> int:
        """When the partition's latest record was written, or 0 if work has finished since."""
        saved = self._saved[ref]
        # Passing over checkpoint records is no work. Otherwise each of them would cause the next.
        is_idle = self._level != MAIN and saved.last_copy < saved.checkpoint.offset
        return saved.at if is_idle or _progress(checkpoint) == saved.checkpoint else 0

    def needs_saving(self, ref: PartitionRef, checkpoint: Checkpoint) -> bool:
        """Whether the stage would lose its place if the partition's commit expired."""
        if self._names.waiting is None or self._cluster.embedded:
            return False
        at = self.saved_at(ref, checkpoint)
        return not at or (self._level == MAIN and time.time() > at + _RENEW_AFTER)

    def is_due(self, ref: PartitionRef) -> bool:
        """Whether enough time has passed since the partition's last write."""
        return time.monotonic() >= self._saved[ref].next_at

    def whole(self, ref: PartitionRef, checkpoint: Checkpoint) -> tuple[int, ...]:
        """Like `write`, but the latest records are used again if they hold the same."""
        saved = self._saved[ref]
        is_same = saved.offsets and saved.checkpoint == _progress(checkpoint)
        return saved.offsets if is_same else self.write(ref, checkpoint)

    def write(self, ref: PartitionRef, checkpoint: Checkpoint) -> tuple[int, ...]:
        """Return the offsets of the records that hold the checkpoint. A failure raises RedriveError."""
        group = self._names.stage_group(self._level)
        if not (place := checkpoint_places(self._cluster, self._names, group, [ref]).get(ref)):
            raise RedriveError(f"The topic for the checkpoints of {ref[0]} does not exist.")
        # The stage does not poll meanwhile, so a write must not be tried for long. A repeated record does no
        # harm, and an idempotent producer would first wait for its id.
        self._sender = self._sender or Sender(
            self._cluster.clients,
            delivery_timeout_ms=int(TIMEOUT * 1000),
            enable_idempotence=False,
            linger_ms=0,
        )
        records, offsets = split(replace(checkpoint, whole=(), saved=0), group, ref, time.time()), list[int]()
        try:
            for value, headers in records:
                self._sender.send(place[0], None, value, headers, lambda _, at: offsets.append(at), place[1])
                self._sender.flush()  # Several in one batch could be more than the topic allows.
        except RedriveError:
            self.close()
            raise
        saved = self._saved[ref]
        saved.checkpoint, saved.at, saved.offsets = _progress(checkpoint), int(time.time()), tuple(offsets)
        saved.next_at = time.monotonic() + sum(len(value) for value, _ in records) / _BYTES_PER_SECOND
        return saved.offsets

    def forget(self, ref: PartitionRef) -> None:
        """The stage has given up the partition."""
        self._saved.pop(ref, None)

    def close(self) -> None:
        """Close the producer, if there is one."""
        sender, self._sender = self._sender, None
        if sender:
            sender.close()


def _progress(checkpoint: Checkpoint) -> Checkpoint:
    return replace(checkpoint, witness=None, levels=(), whole=(), saved=0)
