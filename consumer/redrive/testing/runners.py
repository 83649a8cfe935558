"""Runs the user's code for the `Harness`, either blocking the test or on the test's own event loop.

The harness's logic is written once, as coroutines. Only a runner decides whether they ever suspend.
"""

import asyncio
import inspect
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, Protocol, TypeVar

from redrive.adapters.handlers.event_loop import AsyncRunner, EventLoop

T = TypeVar("T")

Operation = Coroutine[Any, Any, T]
"""The work of one `send`, `advance`, `drain` or `replay`."""
Closers = list[Callable[[], Awaitable[None]]]

_current_operation: ContextVar[object] = ContextVar("redrive.harness_operation")


class Runner(Protocol):
    """Where the harness's operations and the user's code run."""

    uses_test_loop: bool

    def start(self, name: str, operation: Operation[Any]) -> Any:
        """Return what the harness's method `name` returns: the operation's result, or an awaitable of it."""

    async def call(self, function: Callable[[], T]) -> T:
        """Call a function that may block, with a copy of the test's context variables."""

    async def run_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run a coroutine in a task of its own. It is no error if the coroutine cancels that task."""

    def wait_for(self, awaitable: Awaitable[T]) -> T:
        """Block until an awaitable has finished. Only a function that was given to `call` may use this."""


class BlockingRunner:
    """Runs functions on the test's thread, and coroutines on an event loop that has its own thread.

    An async test's own loop cannot run them, because the test blocks that loop until the operation ends.
    """

    uses_test_loop = False

    def __init__(self, closers: Closers) -> None:
        self._closers = closers
        self._events: EventLoop | None = None

    def start(self, name: str, operation: Operation[T]) -> T:
        # No method of this class suspends, so the operation runs to its end in one step.
        try:
            operation.send(None)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        raise AssertionError(f"Harness.{name} has suspended without an event loop.")

    async def call(self, function: Callable[[], T]) -> T:
        return copy_context().run(function)

    async def run_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        with suppress(CancelledError):
            self.wait_for(coroutine)

    def wait_for(self, awaitable: Awaitable[T]) -> T:
        if self._events is None:
            self._events = EventLoop()
            weakref.finalize(self, _stop, self._events, self._closers)
        return self._events.wait_for(awaitable)

    def close_connections(self) -> None:
        """Close the connections that HTTP handlers have opened on this runner's loop."""
        if self._events:
            self._events.wait_for(_close_all(self._closers))


class AwaitingRunner:
    """Runs coroutines on the test's event loop, and functions on a thread, as a service does."""

    uses_test_loop = True

    def __init__(self, closers: Closers) -> None:
        self._closers = closers
        self._loop = asyncio.get_running_loop()
        self._lock = asyncio.Lock()
        self._running: object = None
        self._cancelled: str | None = None
        # For each operation that has not finished: its method's name, and the awaitable that the test got.
        self._unfinished: dict[Operation[Any], tuple[str, Operation[Any]]] = {}

    def start(self, name: str, operation: Operation[T]) -> Operation[T]:
        if _current_operation.get(self) is self._running:
            operation.close()
            raise RuntimeError(
                f"A handler or a hook called harness.{name}(), which would wait for that handler or hook. "
                "Call it from the test."
            )
        awaitable = self._in_turn(name, operation)
        self._unfinished[operation] = name, awaitable
        return awaitable

    async def call(self, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)

    async def run_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(coroutine)
        try:
            # Awaiting the task itself would not do. A handler's call turns a cancellation into a failure, so
            # the test would never see its own cancellation.
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])
            raise
        if not task.cancelled():
            task.result()

    def wait_for(self, awaitable: Awaitable[T]) -> T:
        return AsyncRunner(self._loop).wait_for(awaitable)

    async def close(self) -> list[str]:
        """Close the HTTP handlers' connections. Returns the methods that the test has not awaited."""
        names = []
        for operation, (name, awaitable) in self._unfinished.items():
            state = inspect.getcoroutinestate(awaitable)
            if state != inspect.CORO_CLOSED:
                names.append(name)
            if state != inspect.CORO_SUSPENDED:
                awaitable.close()
                operation.close()
        await _close_all(self._closers)
        return names

    async def _in_turn(self, name: str, operation: Operation[T]) -> T:
        """Run one operation at a time, so that the clock never moves while a call is under way."""
        try:
            async with self._lock:
                return await self._run(name, operation)
        finally:
            del self._unfinished[operation]
            operation.close()

    async def _run(self, name: str, operation: Operation[T]) -> T:
        if self._cancelled:
            # The engine still waits for the result of the call that was cut off.
            raise RuntimeError(f"harness.{self._cancelled}() was cancelled midway. Create a new Harness.")
        self._running = object()
        token = _current_operation.set(self._running)
        try:
            return await operation
        except asyncio.CancelledError:
            self._cancelled = name
            raise
        finally:
            self._running = None
            _current_operation.reset(token)


async def _close_all(closers: Closers) -> None:
    for closer in closers:
        await closer()


def _stop(events: EventLoop, closers: Closers) -> None:
    async def stop() -> None:
        await _close_all(closers)
        events.stop()

    # Do not wait for the result. The garbage collector may call this on any thread, even the loop's own.
    events.submit(stop())
