"""From the client's messages to the core's records."""

from typing import Any

from redrive.core.record import Record


def to_record(message: Any, topic: str, partition: int) -> Record:
    try:
        headers, unreadable = message.headers() or (), False
    except (SystemError, UnicodeDecodeError):
        # A name is not UTF-8. Asking again would give a list that crashes the interpreter.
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
