"""Starts the service's threads, and notices when one fails or is stuck."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Spawn = Callable[[str, Callable[[], None]], threading.Thread]


class _Thread(threading.Thread):
    time_left = math.inf
    """The seconds until the thread's next heartbeat is due. It is negative while the thread is stuck."""


class Threads:
    """Starts threads, and calls `fail` if one raises. A service must not stay up without one of them."""

    def __init__(self, fail: Callable[[BaseException], None]) -> None:
        self._fail = fail
        self._running: set[_Thread] = set()

    def spawn(self, name: str, target: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            self._running.add(thread)
            try:
                target()
            except BaseException as error:
                self._fail(error)
            finally:
                self._running.discard(thread)

        thread = _Thread(target=guarded, name=f"redrive-{name}", daemon=True)
        thread.start()
        return thread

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
