"""The note that carries strictly ordered messages' attempts through a handover.

Duplicates share an identity, and so a note. It therefore has an entry for each of them that is retrying.
"""

from contextlib import suppress
from typing import NamedTuple

from redrive.core.model.record import Record

_MOST_ENTRIES = 5


class RetryState(NamedTuple):
    partition: int
    offset: int
    attempts: int
    first_failed: int
    level: int
    due: int


def retry_state_in(note: str, record: Record) -> RetryState | None:
    return _read(note).get((record.partition, record.offset))


def updated_note(note: str, record: Record, climb: RetryState | None) -> str:
    """The note with this record's entry replaced, or removed."""
    if not note and not climb:
        return ""
    climbs = _read(note)
    climbs.pop((record.partition, record.offset), None)
    kept = [*climbs.values(), *([climb] if climb else [])][-_MOST_ENTRIES:]
    return ";".join(",".join(map(str, each)) for each in kept)


def _read(note: str) -> dict[tuple[int, int], RetryState]:
    climbs = {}
    for entry in note.split(";"):
        with suppress(TypeError, ValueError):
            climb = RetryState(*map(int, entry.split(",")))
            climbs[climb.partition, climb.offset] = climb
    return climbs
