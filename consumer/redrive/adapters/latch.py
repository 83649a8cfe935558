"""Defines a one-time event that both threads and asyncio tasks can wait for."""

import asyncio
import threading
from contextlib import suppress


class Latch:
    """Is set once, from any thread. A task that is cancelled while it waits leaves nothing behind."""

    def __init__(self) -> None:
        self._event = threading.Event()
        self._waiters: set[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = set()

    @property
    def is_set(self) -> bool:
        return self._event.is_set()

    def set(self) -> None:
        self._event.set()
        for loop, waiter in self._waiters.copy():
            with suppress(RuntimeError):  # The waiter's loop is closed.
                loop.call_soon_threadsafe(waiter.set)

    def block(self) -> None:
        """Block the calling thread until the latch is set."""
        self._event.wait()

    async def wait(self) -> None:
        """Suspend the calling task until the latch is set."""
        entry = asyncio.get_running_loop(), asyncio.Event()
        self._waiters.add(entry)
        try:
            if not self.is_set:
                await entry[1].wait()
        finally:
            self._waiters.discard(entry)
