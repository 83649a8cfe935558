"""Decides the category of an error that a handler raised."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from types import TracebackType
from typing import Any, TypeVar

from msgspec.structs import replace

from redrive.core.classify.known_errors import default_category, is_overload, requested_wait
from redrive.core.model.errors import CategorizedError, Category, Defer, TransientError
from redrive.core.model.failure import DEFERRAL, Fault, describe, summary
from redrive.core.model.ladder import Ladder
from redrive.core.model.message import Message
from redrive.core.model.record import Record
from redrive.core.util.error_text import without_values
from redrive.core.util.exceptions import ancestors, direct_cause, discard_unrun, members_of, name_of, or_else
from redrive.core.util.text import Mask
from redrive.core.util.units import format_duration

T = TypeVar("T")
Hook = Callable[[BaseException, Message[Any]], object]

_MOST_RETRYABLE_FIRST = [Category.TRANSIENT, Category.POISON, Category.BUSINESS, Category.DESERIALIZATION]
# The depth is limited because a chain of `__cause__` links can form a cycle.
_MAX_CAUSE_DEPTH = 20
_DEFER_OR_GROUP = (Defer, BaseExceptionGroup)
_MAX_DEFERRAL = 366 * 86_400.0


@dataclass(frozen=True)
class Classifier:
    """Classifies errors according to one handler's `errors` settings.

    Attributes:
        listed: The categories that the config gives to exception classes.
        default: The category of an error that no rule recognises.
        hook: The user's `errors.classify` function.
        details: Whether to keep the error's text and stack trace.
        notes_overload: Whether to find out if the downstream system asked for fewer calls.
        mask_for: Builds the function that masks the errors of a call with these records.
    """

    listed: Mapping[type, Category] = field(default_factory=dict)
    default: Category = Category.TRANSIENT
    hook: Hook | None = None
    details: bool = True
    notes_overload: bool = False
    mask_for: Callable[[list[Record]], Mask] | None = None

    def fault(
        self,
        error: BaseException,
        trace: TracebackType | None,
        message: Message[Any],
        ladder: Ladder,
        now: float,
    ) -> Fault:
        """Classify an error and describe it as a `Fault`, with `trace` as its frames. This never raises.

        If the hook raises, the error is transient.
        """
        # Most errors have no cause and no members, and searching those is slow.
        is_single = direct_cause(error) is None and not issubclass(type(error), _DEFER_OR_GROUP)
        if not is_single and (wait := _deferral(error)) is not None:
            text = f"The handler deferred the message for {format_duration(wait)}."
            return Fault(Category.TRANSIENT, DEFERRAL, text, deferral=wait)
        notes: list[str] = []
        mask = self._mask(message)
        try:
            if is_single and self.hook is None:
                category = self._recognise(error) or self.default
            else:
                category = self._category(error, message, notes)
        except BaseException as hook_error:
            # A bug in the user's hook must not hide the original error or stop the message's retries.
            category = Category.TRANSIENT
            notes.append(f"Classifying this error failed with {summary(hook_error, mask)}")
        # Only dead letters store a stack trace, and formatting one costs more than the rest of a retry. So
        # format it only if this attempt may be the last.
        may_be_last = ladder.window is not None or ladder.step(category, message.attempt) is None
        fault = describe(
            error,
            category,
            _requested_wait(error, now) if is_single else _retry_after(error, now),
            details=self.details,
            with_stacktrace=may_be_last,
            trace=trace,
            notes=notes,
            mask=mask,
        )
        if self.notes_overload and category is Category.TRANSIENT:
            overloads = _first_answers(error, lambda each: or_else(False, is_overload, each) or None)
            return replace(fault, is_overload=bool(fault.retry_after) or any(overloads))
        return fault

    def _mask(self, message: Message[Any]) -> Mask:
        """An error for one message of a batch may quote any other, so the mask covers the whole call."""
        call = message._call
        if call is None:
            return without_values
        call.mask_for = self.mask_for
        return call.mask()

    def _category(self, error: BaseException, message: Message[Any], notes: list[str]) -> Category:
        answers = _first_answers(
            error, lambda each: self._ask_hook(each, message, notes) or self._recognise(each)
        )
        return min((answer or self.default for answer in answers), key=_MOST_RETRYABLE_FIRST.index)

    def _ask_hook(self, error: BaseException, message: Message[Any], notes: list[str]) -> Category | None:
        answer = None if self.hook is None else self.hook(error, message)
        if answer is None or answer is False:
            return None
        if (category := _as_category(answer)) is None:
            discard_unrun(answer)
            kind = name_of(type(answer), "__name__")
            notes[:] = [f"errors.classify was ignored: it returned a {kind}. Return a Category or None."]
        return category

    def _recognise(self, error: BaseException) -> Category | None:
        if issubclass(type(error), CategorizedError) and (category := _stated_category(error)):
            return category
        # Classes are compared by identity, because a metaclass can override hashing and equality.
        for cls in ancestors(type(error)) if self.listed else ():
            for listed, category in self.listed.items():
                if cls is listed:
                    return category
        return None if members_of(error) else default_category(error)


def _deferral(error: BaseException) -> float | None:
    """Return the wait of a `Defer`, or the longest wait of a group that holds nothing else."""
    if not issubclass(type(error), _DEFER_OR_GROUP):
        return None
    leaves = list(_first_answers(error, lambda each: None if members_of(each) else each))
    return (
        max(map(_deferred_seconds, leaves)) if all(issubclass(type(each), Defer) for each in leaves) else None
    )


def _deferred_seconds(error: Any) -> float:
    """Return a `Defer`'s wait, within the range that can be stored."""
    seconds = or_else(0.0, lambda: float(error.seconds))
    return min(seconds, _MAX_DEFERRAL) if seconds > 0 else 0


def _first_answers(error: BaseException, ask: Callable[[BaseException], T | None]) -> Iterator[T | None]:
    """Yield the first answer that `ask` gives along the error's chain of causes, or `None` if it gives none.

    A group for which `ask` has no answer yields one answer for each of its members instead. Each group is
    opened only once and without recursion, because groups can be deeply nested, shared or part of a cycle.
    """
    pending = [error]
    opened: dict[int, BaseException] = {}
    while pending:
        start, answer = pending.pop(), None
        if id(start) in opened:
            continue
        for cause in _causes(start):
            if (answer := ask(cause)) is not None or members_of(cause):
                break
        if answer is None and members_of(cause) and id(cause) not in opened:
            opened[id(cause)] = cause
            pending += reversed(members_of(cause))
        else:
            yield answer


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, followed by its chain of causes."""
    for _ in range(_MAX_CAUSE_DEPTH):
        if error is None:
            return
        yield error
        error = direct_cause(error)


def _stated_category(error: BaseException) -> Category | None:
    """Return the error's `category`. If a subclass uses that name for something else, return its base's."""
    for owner in (error, *ancestors(type(error))):
        if category := _as_category(or_else(None, getattr, owner, "category")):
            return category
    return None


def _as_category(value: object) -> Category | None:
    if type(value) is Category:
        return value
    return or_else(None, lambda: Category(str.__str__(value)))


def _retry_after(error: BaseException, now: float) -> float | None:
    """Return the first wait, in seconds, that the error or a cause requests. A group gives its longest."""
    waits = _first_answers(error, lambda each: _requested_wait(each, now))
    return max(filter(None, waits), default=None)


def _requested_wait(error: Any, now: float) -> float | None:
    try:
        wait = error.retry_after if issubclass(type(error), TransientError) else requested_wait(error, now)
        if wait is None:
            return None
        seconds = float(wait.total_seconds() if isinstance(wait, timedelta) else wait or 0)
    except BaseException:
        return None
    return seconds if seconds > 0 else None  # NaN is not greater than 0.
