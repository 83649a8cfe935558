"""The errors that handlers raise, and those that Redrive raises."""

from datetime import timedelta
from enum import StrEnum
from typing import ClassVar


class Category(StrEnum):
    """What kind of failure it was, which decides how far the message climbs."""

    TRANSIENT = "transient"
    BUSINESS = "business"
    DESERIALIZATION = "deserialization"
    POISON = "poison"

    @property
    def retryable(self) -> bool:
        return self in (Category.TRANSIENT, Category.POISON)


class CategorizedError(Exception):
    category: ClassVar[Category]


class TransientError(CategorizedError):
    """May pass with time: the message climbs the whole ladder.

    `retry_after`, in seconds or as a timedelta, lengthens the next wait.
    """

    category = Category.TRANSIENT

    def __init__(self, message: str = "", *, retry_after: float | timedelta | None = None) -> None:
        super().__init__(message)
        if isinstance(retry_after, timedelta):
            retry_after = retry_after.total_seconds()
        self.retry_after = retry_after


class BusinessError(CategorizedError):
    """The message is refused on its merits: it goes to the DLQ at once."""

    category = Category.BUSINESS


class DeserializationError(CategorizedError):
    """The payload cannot be read: it goes to the DLQ at once."""

    category = Category.DESERIALIZATION


class PoisonError(CategorizedError):
    """The message breaks the handler: it goes to the DLQ once level 1's attempts are spent."""

    category = Category.POISON


class RedriveError(Exception):
    """Redrive cannot go on. The text names the cause and the cure."""


class ConfigError(RedriveError):
    """The configuration is wrong. The text names the place, the cause and the cure."""
