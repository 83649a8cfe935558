"""The one event loop that a service's lifespan and async handlers share, on a thread of its own."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

T = TypeVar("T")

_CLOSING = 2.0


class EventLoop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="redrive-async", daemon=True)
        self._thread.start()

    def wait_for(self, awaitable: Awaitable[T]) -> T:
        async def awaited() -> T:
            return await awaitable

        return asyncio.run_coroutine_threadsafe(awaited(), self.loop).result()

    @contextlib.contextmanager
    def holding(self, lifespan: Callable[[], Any], ended: Callable[[], None]) -> Iterator[Any]:
        """Enters and leaves a context manager, sync or async, within one task, as task groups require.

        `ended` is called if it unwinds early, as when a task of its group fails. Leaving then raises that.
        """
        entered: Future[Any] = Future()
        leave = asyncio.Event()

        async def hold() -> None:
            async with _as_async(lifespan) as state:
                entered.set_result(state)
                await leave.wait()

        held = asyncio.run_coroutine_threadsafe(hold(), self.loop)
        wait([entered, held], return_when=FIRST_COMPLETED)
        state = (entered if entered.done() else held).result()
        held.add_done_callback(lambda _: None if leave.is_set() else ended())
        try:
            yield state
        finally:
            self.loop.call_soon_threadsafe(leave.set)
            if self._responds():
                held.result()

    def finish(self, close: Callable[[], Awaitable[None]]) -> None:
        if self._responds():
            self.wait_for(close())

    def _responds(self) -> bool:
        """False if a handler blocks the loop, in which case nothing can be closed on it."""
        answer = threading.Event()
        self.loop.call_soon_threadsafe(answer.set)
        return answer.wait(_CLOSING)

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join(_CLOSING)

    def _run(self) -> None:
        # The runner cancels the tasks that are left, and closes the loop.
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
