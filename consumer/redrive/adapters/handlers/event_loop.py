"""Runs a service's lifespan and async handlers on an event loop: its own, or that of the application."""

import asyncio
import logging
import os
import select
import selectors
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from redrive.adapters.handlers.forks import exit_if_forked, forked
from redrive.adapters.log import Throttle
from redrive.adapters.threads import Spawn, spawn_daemon

T = TypeVar("T")

_CLOSE_TIMEOUT = 2.0
_MAX_EXECUTOR_THREADS = min(32, (os.cpu_count() or 1) + 4)  # This is also the limit of asyncio's executor.


def running_loop() -> asyncio.AbstractEventLoop | None:
    """Return the event loop that runs on this thread, if there is one."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class AsyncRunner:
    """Runs a service's coroutines on a loop of another thread. It never stops or configures that loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.is_closed = False
        self.tasks: set[asyncio.Task[Any]] = set()
        """The service's own tasks, which `close` cancels. Use this only on the loop's thread."""

    def submit(self, awaitable: Awaitable[T]) -> Future[T]:
        """Start `awaitable` in a task on the loop. The task has a copy of the caller's context variables."""

        async def run() -> T:
            task = asyncio.current_task()
            assert task is not None
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)
            if self.is_closed:
                task.cancel()
            return await awaitable

        return asyncio.run_coroutine_threadsafe(run(), self.loop)

    def wait_for(self, awaitable: Awaitable[T]) -> T:
        """Run `awaitable` on the loop, block until it finishes, and return its result."""
        return self.submit(awaitable).result()

    def close(self, timeout: float = _CLOSE_TIMEOUT) -> None:
        """Cancel the service's own tasks, and wait a short time for them to end."""
        ended = threading.Event()

        def cancel() -> None:
            self.is_closed = True
            running = [task for task in self.tasks if task.cancel()]
            asyncio.gather(*running, return_exceptions=True).add_done_callback(lambda _: ended.set())

        with suppress(RuntimeError):  # The application has closed its loop already.
            self.loop.call_soon_threadsafe(cancel)
            ended.wait(min(timeout, _CLOSE_TIMEOUT))


class EventLoop(AsyncRunner):
    """An event loop of Redrive's own, on its own thread. It runs until `close`, whatever its tasks do."""

    def __init__(self, spawn: Spawn = spawn_daemon) -> None:
        self._selector = _Selector()
        super().__init__(_ForkSafeLoop(self._selector))
        self.loop.set_default_executor(_DaemonExecutor())
        self._throttle = Throttle()
        self._thread = spawn("async", self._run)

    def before_next_turn(self, action: Callable[[], None]) -> None:
        """Run `action` after this turn of the loop, in place of any earlier one. Call this on the loop.

        The tasks that it creates start in the next turn, which is one sooner than after `call_soon`.
        """
        self._selector.action = action

    def stop(self) -> None:
        """Have the loop cancel all its tasks and end, without waiting for it. Safe from any thread."""
        with suppress(RuntimeError):  # The loop is closed already.
            self.loop.call_soon_threadsafe(self._stop)

    def close(self, timeout: float = _CLOSE_TIMEOUT) -> None:
        """Stop the loop, and wait a short time for its thread to end."""
        self.stop()
        self._thread.join(min(timeout, _CLOSE_TIMEOUT))

    def _stop(self) -> None:
        self.is_closed = True
        self.loop.stop()

    def _run(self) -> None:
        # On exit, the runner cancels the remaining tasks and closes the loop.
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            asyncio.set_event_loop(runner.get_loop())
            while not self.is_closed:
                try:
                    self.loop.run_forever()
                except (SystemExit, KeyboardInterrupt) as error:
                    # asyncio lets these two out of the loop. A task's awaiter still receives them afterwards.
                    exit_if_forked(error)
                    text = f"A task or callback has raised {type(error).__name__}. The event loop goes on"
                    self._throttle.log(logging.WARNING, text)
                self._throttle.summarise()


class _Selector(selectors.DefaultSelector):
    """An event loop calls `select` between every two turns."""

    action: Callable[[], None] | None = None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if action := self.action:
            self.action, timeout = None, 0
            _call_in_parent(action, ())
        elif timeout and sys.platform == "linux":
            # epoll rounds a wait up to milliseconds, so timers would be late and calls would end in bursts.
            with suppress(ValueError):  # `select` refuses a descriptor above 1023.
                select.select([self], [], [], timeout)
                timeout = 0
        return super().select(timeout)


class _ForkSafeLoop(asyncio.SelectorEventLoop):
    """Ends a child that a task has forked as soon as that task waits, before any other task runs in it."""

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        return super().call_soon(_call_in_parent, callback, args, context=context)


def _call_in_parent(callback: Callable[..., object], args: tuple[Any, ...]) -> None:
    if forked:  # A timer's or a socket's callback may have forked.
        exit_if_forked()
    callback(*args)
    if forked:
        exit_if_forked()


class _DaemonExecutor(ThreadPoolExecutor):
    """Runs the functions of `asyncio.to_thread` on daemon threads.

    Python waits at exit for the threads of a plain executor, but the function of a cancelled call may never
    end. Nothing of the base class is used. asyncio accepts no other class as a loop's default executor.
    """

    def __init__(self) -> None:
        super().__init__()
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle_workers = threading.Semaphore(0)
        self._worker_count = 0

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put(partial(_run_job, future, partial(function, *args, **kwargs)))
        if not self._idle_workers.acquire(blocking=False) and self._worker_count < _MAX_EXECUTOR_THREADS:
            self._worker_count += 1
            threading.Thread(target=self._serve, name="asyncio", daemon=True).start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Have each thread end once it is idle. This never waits."""
        for _ in range(self._worker_count):
            self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # An idle thread must not keep the last function's arguments and result alive.
            self._idle_workers.release()


def _run_job(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
