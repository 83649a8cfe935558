"""Reads the dead-letter headers of Spring Kafka, Kafka Connect and Kafka Streams."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from redrive.core.model.envelope import Envelope
from redrive.core.model.errors import Category
from redrive.core.model.failure import MESSAGE_LIMIT, STACKTRACE_LIMIT, TYPE_LIMIT, Failure
from redrive.core.model.ladder import Reason
from redrive.core.model.record import Header, Origin, Record
from redrive.core.util.text import clipped, clipped_middle
from redrive.core.util.units import to_datetime

# Spring puts its wrapper's text before the cause's, and it is the same for every error.
_SPRING_WRAPPER = re.compile(r"\A(Listener failed; |Listener method '[^']{0,2000}' threw exception; )+")


def _binary(data: bytes | None) -> int | None:
    """A Java int or long. None of them can be negative, and another width is not Spring's."""
    return int.from_bytes(data) if data and len(data) in (4, 8) and data[0] < 0x80 else None


def _decimal(data: bytes | None) -> int | None:
    return int(data) if data and len(data) <= 19 and data.isdigit() else None


@dataclass(frozen=True)
class _Dialect:
    system: str
    origin: str
    """The prefix of `topic`, `partition`, `offset` and `timestamp`."""
    error_types: tuple[str, ...]
    """The best first."""
    message: str
    stacktrace: str
    number: Callable[[bytes | None], int | None]


def _spring(prefix: str) -> _Dialect:
    # The outer exception is nearly always Spring's ListenerExecutionFailedException.
    error = f"{prefix}exception-"
    types = f"{error}cause-fqcn", f"{error}fqcn"
    return _Dialect("spring", f"{prefix}original-", types, f"{error}message", f"{error}stacktrace", _binary)


_CONNECT, _STREAMS = "__connect.errors.", "__streams.errors."
_DIALECTS = [
    _spring("kafka_"),
    _spring("kafka_dlt-"),
    _Dialect(
        "connect",
        _CONNECT,
        (f"{_CONNECT}exception.class.name",),
        f"{_CONNECT}exception.message",
        f"{_CONNECT}exception.stacktrace",
        _decimal,
    ),
    _Dialect(
        "streams",
        _STREAMS,
        (f"{_STREAMS}exception",),
        f"{_STREAMS}message",
        f"{_STREAMS}stacktrace",
        _decimal,
    ),
]
_UNKNOWN = _Dialect("unknown", "", (), "", "", _decimal)
_DIALECT_BY_HEADER = {name: each for each in _DIALECTS for name in (f"{each.origin}topic", *each.error_types)}
_FOREIGN_PREFIXES = ("kafka_dlt-", "kafka_original-", "kafka_exception-", "retry_topic-", _CONNECT, _STREAMS)


def read_foreign(record: Record, group: str) -> tuple[Envelope, list[Header]]:
    """What the record says of its failure, and its producer's headers. The system stands as the handler."""
    # A record may have failed in several systems, and the last to write is the one that gave up on it.
    dialect = next(
        (_DIALECT_BY_HEADER[name] for name, _ in reversed(record.headers) if name in _DIALECT_BY_HEADER), None
    )
    producer_headers = [header for header in record.headers if not header[0].startswith(_FOREIGN_PREFIXES)]
    foreign = (
        [header for header in record.headers if header[0].startswith(_FOREIGN_PREFIXES)] if dialect else []
    )
    dialect = dialect or _UNKNOWN
    # Where a header repeats, the first tells of the origin and the last of the latest failure.
    first, last = dict(reversed(foreign)), dict(foreign)

    def text(name: str) -> str:
        return (last.get(name) or b"").decode(errors="replace")

    error_type = next(filter(None, map(text, dialect.error_types)), "Unknown")
    message, attempts = text(dialect.message), 1
    if dialect.system == "spring":
        message = _SPRING_WRAPPER.sub("", message)
        # Spring numbers the attempt that is to come.
        attempts = max((_binary(last.get("retry_topic-attempts")) or 0) - 1, 1)
    failure = Failure(
        to_datetime(record.timestamp),
        Category.TRANSIENT,
        clipped(error_type, TYPE_LIMIT),
        clipped(message, MESSAGE_LIMIT),
    )
    origin = _origin(dialect, first, record)
    stacktrace = clipped_middle(text(dialect.stacktrace), STACKTRACE_LIMIT)
    envelope = Envelope(
        group, dialect.system, origin, attempts, first_failed=record.timestamp, failures=(failure,)
    )
    return envelope.dead(Reason.EXHAUSTED, stacktrace), producer_headers


def _origin(dialect: _Dialect, headers: dict[str, bytes | None], record: Record) -> Origin:
    """The record's place in the DLQ, unless the headers tell all of a better one."""
    topic = (headers.get(f"{dialect.origin}topic") or b"")[:255].decode(errors="replace")
    partition, offset, timestamp = (
        dialect.number(headers.get(dialect.origin + name)) for name in ("partition", "offset", "timestamp")
    )
    if not topic or partition is None or offset is None:
        return record.location
    return Origin(topic, partition, offset, record.timestamp if timestamp is None else timestamp)
