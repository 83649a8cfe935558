"""Converts confluent-kafka's messages to the core's records."""

from collections.abc import Callable
from functools import partial
from typing import Any

from confluent_kafka import Message

from redrive.core.model.record import HEADER_OVERHEAD, RECORD_OVERHEAD, Record, make_record

# If a header name is not UTF-8, the client sets an exception but still returns a half-built list. Reading
# that list crashes the interpreter. CPython detects the exception in a call made from C, as partial's is,
# but not at a Python call site that it has specialised.
_headers_of: Callable[[Any], Any] = partial(Message.headers)


def without_payload(message: Any, topic: str, partition: int) -> Record:
    """Convert a message of which only the key and headers are needed. The record has no value or size."""
    try:
        headers = _headers_of(message) or ()
    except (SystemError, UnicodeDecodeError):
        headers = ()
    return Record(topic, partition, message.offset(), message.timestamp()[1], message.key(), None, headers)


def to_record(message: Any, topic: str, partition: int) -> Record:
    """Convert a message. If its headers cannot be read, the record has none and is marked as unreadable."""
    try:
        headers, unreadable = _headers_of(message) or (), False
    except (SystemError, UnicodeDecodeError):
        headers, unreadable = (), True
    return make_record(
        topic,
        partition,
        message.offset(),
        message.timestamp()[1],
        message.key(),
        message.value(),
        headers,
        unreadable,
    )


def take_records(
    messages: list[Any], topic: str, partition: int, max_bytes: int
) -> tuple[list[Record], int, int]:
    """Convert the first messages, until their size reaches `max_bytes`. End-of-partition events are skipped.

    Returns the records, the number of messages taken and the records' size. It does what `to_record` does,
    without its two calls for each record, which would be a twentieth of a quick handler's time.
    """
    records: list[Record] = []
    events = total = 0
    for message in messages:
        if message.error() is not None:
            events += 1
            continue
        try:
            headers, unreadable = _headers_of(message) or (), False
        except (SystemError, UnicodeDecodeError):
            headers, unreadable = (), True
        key, value, size = message.key(), message.value(), RECORD_OVERHEAD
        length = (len(key) if key else 0) + (len(value) if value else 0)
        if headers:
            for name, header in headers:
                length += len(name) + len(header) if header else len(name)
            size += HEADER_OVERHEAD * len(headers)
        size += length
        offset, timestamp = message.offset(), message.timestamp()[1]
        records.append(
            Record(topic, partition, offset, timestamp, key, value, headers, unreadable, size, 0, b"", length)
        )
        if (total := total + size) >= max_bytes:
            break
    return records, len(records) + events, total
