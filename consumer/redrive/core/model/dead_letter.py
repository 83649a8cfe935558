"""A record in the DLQ, as operators and tests see it."""

from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec.structs import replace

from redrive.core.model.envelope import Envelope
from redrive.core.model.errors import Category, DeserializationError
from redrive.core.model.ladder import Reason
from redrive.core.model.message import Message
from redrive.core.model.record import Record


class Status(StrEnum):
    PENDING = "pending"
    REPLAYED = "replayed"
    DISCARDED = "discarded"


class DeadLetter:
    """A message that could not be handled, and why."""

    __slots__ = ("_decode", "_envelope", "_record", "_stored", "status")

    def __init__(
        self,
        record: Record,
        envelope: Envelope,
        decode: Callable[[Record], Any],
        status: Status = Status.PENDING,
        stored: Record | None = None,
    ) -> None:
        self._record = record
        self._stored = stored or record  # with all its headers, where `record` has only the producer's
        self._envelope = envelope
        self._decode = decode
        self.status = status

    @property
    def id(self) -> str:
        """`DLQ-TOPIC:PARTITION:OFFSET`"""
        return str(self._record.location)

    @property
    def message(self) -> Message[Any]:
        """As on its last attempt, with every failure in `history`. `value` is `None` if unreadable."""
        try:
            value = self._decode(self._record)
        except DeserializationError:
            value = None
        return Message(value, None, self._record, replace(self._envelope, attempts=max(self.attempts - 1, 0)))

    @property
    def handler(self) -> str:
        return self._envelope.handler

    @property
    def category(self) -> Category:
        return self._envelope.failures[-1].category

    @property
    def reason(self) -> Reason:
        return self._envelope.reason or Reason.UNROUTABLE

    @property
    def error_type(self) -> str:
        return self._envelope.failures[-1].error_type

    @property
    def error_message(self) -> str:
        return self._envelope.failures[-1].message

    @property
    def stacktrace(self) -> str:
        return self._envelope.stacktrace

    @property
    def attempts(self) -> int:
        return self._envelope.attempts

    @property
    def failed_at(self) -> datetime:
        return self._envelope.failures[-1].at

    def __repr__(self) -> str:
        return f"<DeadLetter {self.id}: {self.error_type}, {self.reason}, {self.status}>"
