"""From the client's messages to the core's records."""

from operator import methodcaller
from typing import Any

from redrive.core.model.record import Record

# For a name that is not UTF-8, the client sets an exception and still returns a half-built list, which
# crashes whoever reads it. CPython catches that in a call made from C, but not at a warmed-up call site.
_headers_of = methodcaller("headers")


def to_record(message: Any, topic: str, partition: int) -> Record:
    try:
        headers, unreadable = _headers_of(message) or (), False
    except (SystemError, UnicodeDecodeError):
        headers, unreadable = (), True
    return Record(
        topic,
        partition,
        message.offset(),
        message.timestamp()[1],
        message.key(),
        message.value(),
        headers,
        unreadable,
    )
