"""Runs the event loop that a service's lifespan and async handlers share."""

import asyncio
import concurrent.futures.thread
import logging
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol, TypeVar

from redrive.adapters.handlers.forks import exit_if_forked
from redrive.adapters.log import Throttle
from redrive.adapters.threads import Spawn

T = TypeVar("T")

CLOSE_TIMEOUT = 2.0


class AsyncRunner(Protocol):
    """What a service needs from an event loop that runs on another thread than the engine."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop: ...

    def wait_for(self, awaitable: Awaitable[T]) -> T:
        """Run `awaitable` on the loop, block until it finishes, and return its result."""

    def close(self, timeout: float = ...) -> None:
        """Cancel what the service has left on the loop, and wait for that for at most `timeout` seconds."""


def wait_on(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T]) -> T:
    """Run `awaitable` on `loop` from another thread, block until it finishes, and return its result."""

    async def awaited() -> T:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(awaited(), loop).result()


def _spawn(name: str, target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"redrive-{name}", daemon=True)
    thread.start()
    return thread


class EventLoop:
    """An asyncio event loop on its own thread. It runs until `close`, whatever the code on it does."""

    def __init__(self, spawn: Spawn = _spawn) -> None:
        self.loop = asyncio.new_event_loop()
        self._executor = concurrent.futures.ThreadPoolExecutor(thread_name_prefix="asyncio")
        self.loop.set_default_executor(self._executor)
        self._closing = False
        self._throttle = Throttle()
        self._thread = spawn("async", self._run)

    def wait_for(self, awaitable: Awaitable[T]) -> T:
        """Run `awaitable` on the loop, block until it finishes, and return its result."""
        return wait_on(self.loop, awaitable)

    def stop(self) -> None:
        """Have the loop cancel its tasks and end, without waiting for it. Safe from any thread."""
        with suppress(RuntimeError):  # The loop is closed already.
            self.loop.call_soon_threadsafe(self._stop)

    def close(self, timeout: float = CLOSE_TIMEOUT) -> None:
        """Stop the loop, and wait a short time for its thread to end."""
        self.stop()
        self._thread.join(min(timeout, CLOSE_TIMEOUT))
        # Python joins every executor's threads at exit. Those that are still busy here belong to cancelled
        # calls, and may never end.
        for thread in list(self._executor._threads):
            concurrent.futures.thread._threads_queues.pop(thread, None)  # type: ignore[attr-defined]

    def _stop(self) -> None:
        self._closing = True
        self.loop.stop()

    def _run(self) -> None:
        _this_thread.loop = self.loop
        # On exit, the runner cancels the remaining tasks and closes the loop.
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            asyncio.set_event_loop(runner.get_loop())
            while not self._closing:
                try:
                    self.loop.run_forever()
                except (SystemExit, KeyboardInterrupt) as error:
                    # asyncio lets these two out of the loop. A task's awaiter still receives them afterwards.
                    exit_if_forked(error)
                    text = f"A task or callback has raised {type(error).__name__}. The event loop goes on"
                    self._throttle.log(logging.WARNING, text)
                self._throttle.summarise()


_this_thread = threading.local()


def _after_fork() -> None:
    """Have a child that was forked on the loop exit before the loop runs any of the parent's other tasks."""
    if loop := getattr(_this_thread, "loop", None):
        loop._ready.appendleft(asyncio.Handle(exit_if_forked, (), loop))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
