"""Keeps the user's lifespan open on the event loop while a service runs."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from redrive.adapters.handlers.loading import user_code_error
from redrive.core.model.errors import RedriveError


@contextlib.contextmanager
def open_lifespan(
    lifespan: Callable[[], Any], loop: asyncio.AbstractEventLoop, fail: Callable[[BaseException], None]
) -> Iterator[Any]:
    """Keep the sync or async context manager `lifespan` open on `loop`, and yield its value.

    One task both enters and exits it, as task groups require. An error on entry is raised. `fail` is given
    any later one, for example from a task in its group, and is also called if the lifespan exits early.
    """
    entered: Future[Any] = Future()
    leave = asyncio.Event()

    async def run() -> None:
        try:
            async with _as_async(lifespan) as state:
                entered.set_result(state)
                await leave.wait()
        except BaseException as error:
            if not entered.done():
                entered.set_exception(user_code_error("lifespan", error))
            elif isinstance(error, asyncio.CancelledError):
                fail(RedriveError("The lifespan was cancelled. A handler must cancel only its own tasks."))
            else:
                fail(error)
        else:
            if not leave.is_set():
                fail(RedriveError("The lifespan has exited while the service was running."))

    task = asyncio.run_coroutine_threadsafe(run(), loop)
    wait([entered, task], return_when=FIRST_COMPLETED)
    state = (entered if entered.done() else task).result()
    try:
        yield state
    finally:
        loop.call_soon_threadsafe(leave.set)
        with contextlib.suppress(Exception):  # The task has passed its own failure to `fail`.
            task.result()


@contextlib.asynccontextmanager
async def _as_async(lifespan: Callable[[], Any]) -> AsyncIterator[Any]:
    if inspect.isasyncgenfunction(lifespan):
        lifespan = contextlib.asynccontextmanager(lifespan)
    elif inspect.isgeneratorfunction(lifespan):
        lifespan = contextlib.contextmanager(lifespan)
    manager = lifespan()
    async with contextlib.AsyncExitStack() as stack:
        if hasattr(manager, "__aenter__"):
            yield await stack.enter_async_context(manager)
        else:
            yield stack.enter_context(manager)
