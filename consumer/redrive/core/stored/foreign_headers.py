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

# Spring puts the text of its wrapper exception first. That text is the same for every error, so it is
# removed.
_SPRING_WRAPPER = re.compile(r"\A(Listener failed; |Listener method '[^']{0,2000}' threw exception; )+")


def _binary(data: bytes | None) -> int | None:
    """Decode a big-endian Java int or long, as Spring writes them.

    Returns `None` for a negative number or another width, because Spring writes neither.
    """
    return int.from_bytes(data) if data and len(data) in (4, 8) and data[0] < 0x80 else None


def _decimal(data: bytes | None) -> int | None:
    return int(data) if data and len(data) <= 19 and data.isdigit() else None


@dataclass(frozen=True)
class _Dialect:
    """The header names and the number encoding that one system uses."""

    system: str
    origin: str
    """The prefix of the headers that end in `topic`, `partition`, `offset` and `timestamp`."""
    error_types: tuple[str, ...]
    """The headers that may hold the error's class name, in order of preference."""
    message: str
    stacktrace: str
    number: Callable[[bytes | None], int | None]


def _spring(prefix: str) -> _Dialect:
    # Prefer the cause, because the outer exception is nearly always ListenerExecutionFailedException.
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
    """Return an envelope built from another system's headers, and the producer's own headers.

    The name of the system, such as `spring`, is used as the handler name.
    """
    # A record may have failed in several systems. The one that wrote headers last dead-lettered it.
    dialect = next(
        (_DIALECT_BY_HEADER[name] for name, _ in reversed(record.headers) if name in _DIALECT_BY_HEADER), None
    )
    producer_headers = [header for header in record.headers if not header[0].startswith(_FOREIGN_PREFIXES)]
    foreign = (
        [header for header in record.headers if header[0].startswith(_FOREIGN_PREFIXES)] if dialect else []
    )
    dialect = dialect or _UNKNOWN
    # If a header repeats, the first value describes the origin and the last describes the latest failure.
    first, last = dict(reversed(foreign)), dict(foreign)

    def text(name: str) -> str:
        return (last.get(name) or b"").decode(errors="replace")

    error_type = next(filter(None, map(text, dialect.error_types)), "Unknown")
    message, attempts = text(dialect.message), 1
    if dialect.system == "spring":
        message = _SPRING_WRAPPER.sub("", message)
        # Spring stores the number of the next attempt, which is one more than the attempts made.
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
    """Return the origin from the headers, or the record's position in the DLQ if they are incomplete."""
    topic = (headers.get(f"{dialect.origin}topic") or b"")[:255].decode(errors="replace")
    partition, offset, timestamp = (
        dialect.number(headers.get(dialect.origin + name)) for name in ("partition", "offset", "timestamp")
    )
    if not topic or partition is None or offset is None:
        return record.location
    return Origin(topic, partition, offset, record.timestamp if timestamp is None else timestamp)
