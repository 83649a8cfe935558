"""Starts the service's threads, notices when one fails or is stuck, and lets tasks wait for them."""

import asyncio
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

Spawn = Callable[[str, Callable[[], None]], threading.Thread]


class _Thread(threading.Thread):
    time_left = math.inf
    """The seconds until the thread's next heartbeat is due. It is negative while the thread is stuck."""


def spawn_daemon(name: str, target: Callable[[], None]) -> threading.Thread:
    """Start a thread that nothing supervises."""
    thread = _Thread(target=target, name=f"redrive-{name}", daemon=True)
    thread.start()
    return thread


class Threads:
    """Starts threads, and calls `fail` if one raises. A service must not stay up without one of them."""

    def __init__(self, fail: Callable[[BaseException], None]) -> None:
        self._fail = fail
        self._running: set[_Thread] = set()

    def spawn(self, name: str, target: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            thread = threading.current_thread()
            assert isinstance(thread, _Thread)
            self._running.add(thread)
            try:
                target()
            except BaseException as error:
                self._fail(error)
            finally:
                self._running.discard(thread)

        return spawn_daemon(name, guarded)

    def count_time(self, seconds: float) -> None:
        """Count `seconds` against each thread's next heartbeat.

        The caller counts the time, so that a process that was frozen as a whole does not look stuck.
        """
        for thread in self._running.copy():
            thread.time_left -= seconds

    def stuck(self, late_by: float = 0.0) -> list[str]:
        """The names of the threads whose heartbeat is more than `late_by` seconds late."""
        return sorted(thread.name for thread in self._running.copy() if thread.time_left < -late_by)


def heartbeat(within: float) -> None:
    """Have the calling thread count as stuck, unless it calls this again within `within` seconds."""
    if isinstance(thread := threading.current_thread(), _Thread):
        thread.time_left = within


@contextmanager
def no_heartbeat() -> Iterator[None]:
    """Expect no heartbeat during the block. This is for waits that last as long as an outage does."""
    time_left = getattr(threading.current_thread(), "time_left", math.inf)
    heartbeat(math.inf)
    try:
        yield
    finally:
        heartbeat(time_left)


class Latch:
    """An event that is set once, and that threads and tasks can wait for. A cancelled wait leaves nothing."""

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
