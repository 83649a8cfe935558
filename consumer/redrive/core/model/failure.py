"""Turns an exception into a description of the failure that is printable and limited in size."""

import traceback
from datetime import datetime

from msgspec import Struct

from redrive.core.model.errors import Category
from redrive.core.util.text import clipped, clipped_middle, printable, redacted
from redrive.core.util.units import to_datetime

# Together with the size limit of the history header, these limits keep the header block under 16 KB.
TYPE_LIMIT = 200
MESSAGE_LIMIT = 1024
STACKTRACE_LIMIT = 8192


class Failure(Struct, frozen=True):
    """One failed attempt, as listed in `Message.history`.

    Attributes:
        at: When the attempt failed, in UTC.
        category: The category of the error.
        error_type: The error's class name, with its module unless it is built in or Redrive's own.
        message: The error's text, shortened if it is long and with passwords in URLs masked. It is empty
            with `errors.details: false`.
    """

    at: datetime
    category: Category
    error_type: str
    message: str


class Fault(Struct, frozen=True):
    """A failure that has just happened and has yet to be routed.

    Unlike `Failure`, it holds the stack trace and the requested wait, which later attempts do not see.
    """

    category: Category
    error_type: str
    message: str = ""
    stacktrace: str = ""
    retry_after: float | None = None

    def at(self, now: float) -> Failure:
        """Return the `Failure` to keep in the history, dated `now` (epoch seconds)."""
        return Failure(to_datetime(int(now * 1000)), self.category, self.error_type, self.message)


def describe(
    error: BaseException,
    category: Category,
    retry_after: float | None,
    *,
    details: bool,
    with_stacktrace: bool = True,
) -> Fault:
    """Build a `Fault` from an exception. Without `details`, it has no error text and no stack trace."""
    error_type = clipped(printable(class_name(type(error))), TYPE_LIMIT)
    if not details:
        return Fault(category, error_type, retry_after=retry_after)
    stacktrace = _stacktrace(error) if with_stacktrace else ""
    return Fault(category, error_type, _text(error, MESSAGE_LIMIT), stacktrace, retry_after)


def class_name(cls: type) -> str:
    """Return the class name with its module. The module is omitted for built-in and Redrive classes."""
    if cls.__module__ == "builtins" or cls.__module__.startswith("redrive."):
        return cls.__qualname__
    return f"{cls.__module__}.{cls.__qualname__}"


def _text(error: BaseException, limit: int) -> str:
    try:
        text = str(error)
    except Exception:
        text = "(the error's text cannot be read)"
    return _excerpt(text, limit)


def _stacktrace(error: BaseException) -> str:
    # Each piece is shortened separately, so that a huge error text cannot push the frames out.
    pieces = [_excerpt(piece, 2 * MESSAGE_LIMIT) for piece in traceback.format_exception(error)]
    return clipped_middle("\n".join(piece.rstrip("\n") for piece in pieces), STACKTRACE_LIMIT)


def _excerpt(text: str, limit: int) -> str:
    # Redact before the final cut. A URL that is cut in half would not be recognised, and would expose part of
    # its password.
    return clipped(printable(redacted(text[: 2 * limit]), keep="\n\t"), limit)
