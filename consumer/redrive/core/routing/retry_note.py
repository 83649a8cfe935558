"""The note in the idempotency store that tells a partition's next owner about retries in place.

Under strict order a retry has no record of its own, so only this note keeps its attempts through a
handover. Duplicates share an identity, and therefore a note, so a note has an entry for each of them.
"""

from contextlib import suppress
from typing import NamedTuple

from redrive.core.model.record import Record

_MAX_ENTRIES = 5


class RetryState(NamedTuple):
    """How far one record has come in its retries. The fields are stored in this order."""

    partition: int
    offset: int
    attempts: int
    first_failed: int
    level: int
    due: int
    deferred_since: int = 0


def retry_state_in(note: str, record: Record) -> RetryState | None:
    """The note's entry for this record, if it has one."""
    return _parse(note).get((record.partition, record.offset))


def updated_note(note: str, record: Record, state: RetryState | None) -> str:
    """The note with this record's entry replaced by `state`, or removed if that is `None`."""
    if not note and not state:
        return ""
    entries = _parse(note)
    entries.pop((record.partition, record.offset), None)
    kept = [*entries.values(), *([state] if state else [])][-_MAX_ENTRIES:]
    # An older release skips an entry that has the last field, so that is written only if it is needed.
    return ";".join(",".join(map(str, each if each.deferred_since else each[:-1])) for each in kept)


def _parse(note: str) -> dict[tuple[int, int], RetryState]:
    entries = {}
    for text in note.split(";"):
        # Skipping a damaged entry only makes its record start its attempts again.
        with suppress(TypeError, ValueError):
            state = RetryState(*map(int, text.split(",")))
            entries[state.partition, state.offset] = state
    return entries
