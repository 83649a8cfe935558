"""Stores a checkpoint as records: in the partition that it describes, or for `main` in the waiting topic.

The records outlast a commit, which Kafka deletes after a week with no consumer. They also have no size limit.
A retry stage must not commit a cut checkpoint alone. That would reopen a copy that an earlier commit showed
as finished, and after a crash the copy would run again, after newer messages of its key.
"""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace

from redrive.core.model.record import Header, Record, last_header
from redrive.core.stored.checkpoint import Checkpoint, decode_checkpoint
from redrive.core.stored.header_block import VERSION

GROUP = "redrive\tcheckpoint"
"""The `redrive-group` of these records. No service's group has a tab, so every stage passes over them."""

# Redrive's topics take records of at least 32 KiB, however low the source's limit is.
_PIECE_BYTES = 30_000


def split(
    checkpoint: Checkpoint, stage_group: str, ref: tuple[str, int], now: float
) -> list[tuple[bytes, list[Header]]]:
    """Return the value and the headers of each record. Their offsets go into the commit as `whole`."""
    data = checkpoint.encode(sys.maxsize).encode()
    headers: list[Header] = [
        ("redrive-version", VERSION.encode()),
        ("redrive-group", GROUP.encode()),
        ("redrive-due", b"%d" % (now * 1000)),
        ("redrive-checkpoint-of", stage_group.encode()),
        ("redrive-checkpoint-partition", f"{ref[0]}:{ref[1]}".encode()),
    ]
    return [(data[start : start + _PIECE_BYTES], headers) for start in range(0, len(data), _PIECE_BYTES)]


def latest(records: Iterable[Record], stage_group: str) -> dict[tuple[str, int], Checkpoint]:
    """Return the stage's last complete checkpoint for each topic and partition that the records describe."""
    pieces: dict[bytes, bytes] = {}
    found = {}
    for record in records:
        name, value = last_header(record.headers, "redrive-checkpoint-partition"), record.value or b""
        writer = (last_header(record.headers, f"redrive-{each}") for each in ("group", "checkpoint-of"))
        if name and list(writer) == [GROUP.encode(), stage_group.encode()]:
            pieces[name] = value if value.startswith(b'{"redrive":') else pieces.get(name, b"") + value
            topic, _, number = name.decode("latin-1").rpartition(":")
            if number.isdecimal() and (checkpoint := decode_checkpoint(pieces[name].decode("latin-1"))):
                found[topic, int(number)] = checkpoint
    return found


def joined(committed: Checkpoint, values: Mapping[int, bytes | None]) -> Checkpoint:
    """Return the uncut checkpoint, given the values of the records at the offsets in `committed.whole`.

    If they are missing, or are not the rest of this checkpoint, the cut one is returned.
    """
    whole = decode_checkpoint(b"".join(values.get(each) or b"" for each in committed.whole).decode("latin-1"))
    if whole is None or whole.keyed or not committed.end <= whole.end <= min(committed.whole):
        return committed
    result = replace(committed, end=whole.end, open=whole.open)
    is_same = (whole.topic_id, whole.offset, whole.due_by) == (result.topic_id, result.offset, result.due_by)
    return result if is_same and result.cut(committed.end) == committed else committed
