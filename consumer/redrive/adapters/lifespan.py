"""Keeps the user's lifespan open while a service runs: an async one on the loop, a sync one on a thread."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from redrive.adapters.handlers.event_loop import AsyncRunner
from redrive.adapters.handlers.forks import exit_if_forked
from redrive.adapters.handlers.loading import user_code_error
from redrive.adapters.threads import spawn_daemon
from redrive.core.model.errors import RedriveError

Lifespan = Callable[[], Any]
Fail = Callable[[BaseException], None]

_NO_LOOP = "It ran on a thread without an event loop. If it needs a loop, write it as an async generator."


def open_lifespan(lifespan: Lifespan, events: AsyncRunner, fail: Fail) -> AbstractContextManager[Any]:
    """Keep the sync or async context manager `lifespan` open for the length of a block, and give its value.

    An error on entry is raised, and `fail` is given any later one.
    """
    if inspect.isasyncgenfunction(lifespan):
        lifespan = asynccontextmanager(lifespan)
    elif inspect.isgeneratorfunction(lifespan):
        lifespan = contextmanager(lifespan)
    function = inspect.unwrap(lifespan.func if isinstance(lifespan, partial) else lifespan)
    if inspect.isasyncgenfunction(function) or (
        inspect.isclass(function) and hasattr(function, "__aenter__")
    ):
        return _on_loop(lifespan, events, fail)
    return _on_thread(lifespan, events, fail)


@contextmanager
def _on_loop(lifespan: Lifespan, events: AsyncRunner, fail: Fail) -> Iterator[Any]:
    """One task both enters and exits the lifespan, as task groups require.

    `fail` is also given an error from a task in the lifespan's group, and is called if the lifespan exits
    early.
    """
    entered: Future[Any] = Future()
    leave = asyncio.Event()

    async def run() -> None:
        try:
            async with lifespan() as state:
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

    task = events.submit(run())
    wait([entered, task], return_when=FIRST_COMPLETED)
    state = (entered if entered.done() else task).result()
    try:
        yield state
    finally:
        events.loop.call_soon_threadsafe(leave.set)
        with suppress(Exception):  # The task has passed its own failure to `fail`.
            task.result()


@contextmanager
def _on_thread(lifespan: Lifespan, events: AsyncRunner, fail: Fail) -> Iterator[Any]:
    """One thread calls, enters and exits the lifespan, because what it opens may be bound to that thread.

    A plain function may turn out to give an async context manager. That one is passed on to the loop.
    """
    entered: Future[Any] = Future()
    leave = threading.Event()

    def run() -> None:
        on_loop = False
        try:
            manager = lifespan()
            on_loop = hasattr(manager, "__aenter__")
            with _on_loop(lambda: manager, events, fail) if on_loop else manager as state:
                exit_if_forked()
                entered.set_result(state)
                leave.wait()
        except BaseException as error:
            exit_if_forked(error)
            if entered.done():
                fail(error)
            else:
                advice = _NO_LOOP if type(error) is RuntimeError else ""
                entered.set_exception(error if on_loop else user_code_error("lifespan", error, advice))

    thread = spawn_daemon("lifespan", partial(copy_context().run, run))
    try:
        yield entered.result()
    finally:
        leave.set()
        if entered.done():  # Ctrl-C can end the wait for an entry that is stuck.
            thread.join()
