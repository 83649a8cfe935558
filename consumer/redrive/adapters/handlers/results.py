"""Finds the failure that a handler's result reports or hides.

A result may override any method, even `__bool__` or `__class__`. So it is tested only by identity and by its
real type.
"""

import asyncio
import inspect
from concurrent.futures import Future
from subprocess import CompletedProcess
from types import CoroutineType
from typing import Any

from redrive.core.model.errors import PoisonError
from redrive.core.model.failure import class_name
from redrive.core.util.exceptions import discard_unrun, name_of, or_else

_NOT_RUN = "The handler returned work that may not have run, such as a generator. Finish it before returning."
_FALSE = "The handler returned False. Raise an error to fail a message, and return None for a success."


async def finished(result: Any) -> Any:
    """Wait for the coroutine or the future that an async function has returned, if it has returned one."""
    while True:
        kind = type(result)
        is_new = kind is CoroutineType and inspect.getcoroutinestate(result) == inspect.CORO_CREATED
        if is_new or issubclass(kind, asyncio.Future):
            result = await result
        elif issubclass(kind, Future):
            result = await asyncio.wrap_future(result)
        else:
            return result


def entries_of(result: Any) -> list[Any] | None:
    """Return the items of a list or a tuple, whatever a subclass says they are. Otherwise return `None`."""
    if issubclass(type(result), list):
        return list.copy(result)
    return list(tuple.__iter__(result)) if issubclass(type(result), tuple) else None


def failure_in(result: Any) -> BaseException | None:
    """Return the failure that one message's result stands for, or `None` if it is a success.

    A list is searched too, because `asyncio.gather(..., return_exceptions=True)` puts its errors in one.
    """
    entries = entries_of(result)
    if issubclass(type(result), dict):
        entries = [each for each in dict.values(result) if each is not False]  # In a dict, False is data.
    found = map(_failure_of, [result] if entries is None else entries)
    failures = [each for each in found if each is not None]
    if len(failures) > 1:
        return BaseExceptionGroup("The handler returned several errors.", failures)
    return failures[0] if failures else None


def _failure_of(value: Any) -> BaseException | None:
    kind = type(value)
    if issubclass(kind, BaseException):
        return value  # type: ignore[no-any-return]
    if issubclass(kind, type) and issubclass(value, BaseException):
        return PoisonError(f"The handler returned the class {class_name(value)}. Return an instance of it.")
    if value is False:
        return PoisonError(_FALSE)
    is_lazy = issubclass(kind, (map, filter)) or name_of(kind, "__module__") == "itertools"
    if discard_unrun(value) or is_lazy or issubclass(kind, (Future, asyncio.Future)):
        return PoisonError(_NOT_RUN)
    try:
        if kind is CompletedProcess:
            value.check_returncode()
        # The responses of requests, httpx and aiohttp all have this method.
        elif or_else(False, hasattr, kind, "raise_for_status"):
            discard_unrun(value.raise_for_status())
    except Exception as error:
        return error
    return None
