"""Runs the event loop that a service's lifespan and async handlers share."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

T = TypeVar("T")

_CLOSE_TIMEOUT = 2.0


class EventLoop:
    """An asyncio event loop on its own thread. Call its methods from other threads."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="redrive-async", daemon=True)
        self._thread.start()

    def wait_for(self, awaitable: Awaitable[T]) -> T:
        """Run `awaitable` on the loop, block until it finishes, and return its result."""

        async def awaited() -> T:
            return await awaitable

        return asyncio.run_coroutine_threadsafe(awaited(), self.loop).result()

    @contextlib.contextmanager
    def run_lifespan(self, lifespan: Callable[[], Any], ended: Callable[[], None]) -> Iterator[Any]:
        """Keep the sync or async context manager `lifespan` open on the loop, and yield its value.

        One task both enters and exits it, as task groups require. If it exits early, for example because a
        task in its group fails, `ended` is called. Leaving the `with` block then raises that failure.
        """
        entered: Future[Any] = Future()
        leave = asyncio.Event()

        async def run_lifespan() -> None:
            async with _as_async(lifespan) as state:
                entered.set_result(state)
                await leave.wait()

        lifespan_task = asyncio.run_coroutine_threadsafe(run_lifespan(), self.loop)
        wait([entered, lifespan_task], return_when=FIRST_COMPLETED)
        state = (entered if entered.done() else lifespan_task).result()
        lifespan_task.add_done_callback(lambda _: None if leave.is_set() else ended())
        try:
            yield state
        finally:
            self.loop.call_soon_threadsafe(leave.set)
            if self._is_responsive():
                lifespan_task.result()

    def finish(self, close: Callable[[], Awaitable[None]]) -> None:
        """Run the clean-up function `close` on the loop, unless a handler is blocking the loop."""
        if self._is_responsive():
            self.wait_for(close())

    def _is_responsive(self) -> bool:
        """Return False if a handler is blocking the loop. No clean-up can run on the loop in that case."""
        answer = threading.Event()
        self.loop.call_soon_threadsafe(answer.set)
        return answer.wait(_CLOSE_TIMEOUT)

    def close(self) -> None:
        """Stop the loop, and wait a short time for its thread to end."""
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join(_CLOSE_TIMEOUT)

    def _run(self) -> None:
        # On exit, the runner cancels the remaining tasks and closes the loop.
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            asyncio.set_event_loop(runner.get_loop())
            self.loop.run_forever()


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
