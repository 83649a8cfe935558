"""Decides the category of an error that a handler raised."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from redrive.core.classify.known_errors import default_category, requested_wait
from redrive.core.model.errors import CategorizedError, Category, TransientError
from redrive.core.model.failure import Fault, describe
from redrive.core.model.ladder import Ladder
from redrive.core.model.message import Message

Hook = Callable[[BaseException, Message[Any]], Category | None]

_MOST_RETRYABLE_FIRST = [Category.TRANSIENT, Category.POISON, Category.BUSINESS, Category.DESERIALIZATION]
# The depth is limited because a chain of `__cause__` links can form a cycle.
_MAX_CAUSE_DEPTH = 20


@dataclass(frozen=True)
class Classifier:
    """Classifies errors according to one handler's `errors` settings.

    Attributes:
        listed: The categories that the config gives to exception classes.
        default: The category of an error that no rule recognises.
        hook: The user's `errors.classify` function.
        details: Whether to keep the error's text and stack trace.
    """

    listed: Mapping[type, Category] = field(default_factory=dict)
    default: Category = Category.TRANSIENT
    hook: Hook | None = None
    details: bool = True

    def fault(self, error: BaseException, message: Message[Any], ladder: Ladder, now: float) -> Fault:
        """Classify an error and describe it as a `Fault`. If classifying fails, the error is transient."""
        category, retry_after = Category.TRANSIENT, None
        try:
            category = self.category(error, message)
            retry_after = _retry_after(error, now)
        except Exception as classify_error:
            # A bug in the user's hook must not hide the original error or stop the message's retries.
            error.add_note(f"Classifying this error failed with {classify_error!r}")
        # Only dead letters store a stack trace, and formatting one costs more than the rest of a retry. So
        # format it only if this attempt may be the last.
        may_be_last = ladder.window is not None or ladder.step(category, message.attempt) is None
        return describe(error, category, retry_after, details=self.details, with_stacktrace=may_be_last)

    def category(self, error: BaseException, message: Message[Any]) -> Category:
        """Return the category of the first recognised error in the chain of causes, or else the default."""
        for cause in _causes(error):
            if category := self._recognise(cause, message):
                return category
        return self.default

    def _recognise(self, error: BaseException, message: Message[Any]) -> Category | None:
        if self.hook and (chosen := self.hook(error, message)):
            return Category(chosen)
        if isinstance(error, CategorizedError):
            return error.category
        for cls in type(error).__mro__:
            if cls in self.listed:
                return self.listed[cls]
        if isinstance(error, BaseExceptionGroup):
            members = (self.category(member, message) for member in error.exceptions)
            return min(members, key=_MOST_RETRYABLE_FIRST.index)
        return default_category(error)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, followed by its chain of causes."""
    for _ in range(_MAX_CAUSE_DEPTH):
        if error is None:
            return
        yield error
        error = error.__cause__


def _retry_after(error: BaseException, now: float) -> float | None:
    """Return the first wait, in seconds, that the error or one of its causes requests."""
    for cause in _causes(error):
        if isinstance(cause, BaseExceptionGroup):
            wait = max(_retry_after(member, now) or 0 for member in cause.exceptions)
        elif isinstance(cause, TransientError):
            wait = float(cause.retry_after or 0)
        else:
            wait = requested_wait(cause, now) or 0
        if wait > 0:
            return wait
    return None
