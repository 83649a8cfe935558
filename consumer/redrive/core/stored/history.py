"""Encodes the `redrive-history` header: a size-limited JSON list of the failures before the last one.

An entry omits the fields that equal those of the next failure. A repeat of the same error therefore stores
only its timestamp.
"""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from redrive.core.model.errors import Category
from redrive.core.model.failure import TYPE_LIMIT, Failure
from redrive.core.util.text import clipped
from redrive.core.util.units import to_datetime, to_milliseconds

_MAX_ENTRIES = 20
_MESSAGE_LIMIT = 200
_MAX_BYTES = 4096


class _Entry(Struct, omit_defaults=True):
    """One stored failure. A field that is `None` has the same value as in the next failure."""

    at: int
    category: Category | None = None
    error_type: str | None = None
    message: str | None = None


_decoder = msgspec.json.Decoder(list[_Entry])


def encode_history(failures: Sequence[Failure]) -> bytes:
    """Encode all failures except the last, which has headers of its own.

    If they do not fit, entries are dropped from the middle, because the first and the latest failures are
    the most useful.
    """
    if len(failures) < 2:
        return b"[]"
    kept = list(failures)
    del kept[1:-_MAX_ENTRIES]
    while len(data := msgspec.json.encode(list(map(_entry, kept, kept[1:])))) > _MAX_BYTES:
        del kept[1]
    return data


def decode_history(data: bytes | None, last: Failure) -> tuple[Failure, ...]:
    """Return all failures, oldest first and ending with `last`.

    A damaged history is ignored, because no decision depends on it.
    """
    if not data or data == b"[]":
        return (last,)
    try:
        entries = _decoder.decode(data)
    except (ValueError, msgspec.DecodeError, RecursionError):
        entries = []
    failures = [last]
    for entry in reversed(entries[-_MAX_ENTRIES:]):
        after = failures[-1]
        error_type = after.error_type if entry.error_type is None else entry.error_type
        message = after.message if entry.message is None else entry.message
        failures.append(Failure(to_datetime(entry.at), entry.category or after.category, error_type, message))
    return tuple(reversed(failures))


def _entry(failure: Failure, after: Failure) -> _Entry:
    return _Entry(
        to_milliseconds(failure.at),
        None if failure.category is after.category else failure.category,
        None if failure.error_type == after.error_type else clipped(failure.error_type, TYPE_LIMIT),
        None if failure.message == after.message else clipped(failure.message, _MESSAGE_LIMIT),
    )
