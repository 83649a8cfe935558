"""How other threads reach the one that runs the engine."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVarTuple

Arguments = TypeVarTuple("Arguments")


class Inbox:
    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Callable[..., object], tuple[Any, ...]]] = SimpleQueue()

    def post(self, action: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
        """Have the engine's thread run `action`. Safe from any thread, and from a signal handler."""
        self._queue.put((action, arguments))

    def relay(self, action: Callable[[*Arguments], object]) -> Callable[[*Arguments], None]:
        """A stand-in for `action` that posts it."""
        put = self._queue.put
        return lambda *arguments: put((action, arguments))

    def serve(self, timeout: float) -> None:
        """Run what has been posted, waiting up to `timeout` for the first."""
        queue = self._queue
        try:
            action, arguments = queue.get(timeout=max(timeout, 0))
        except Empty:
            return
        action(*arguments)
        for _ in range(queue.qsize()):
            action, arguments = queue.get()
            action(*arguments)


class Threads:
    """Starts threads whose failure fails the service, so that it is never alive and unable to work."""

    def __init__(self, fail: Callable[[BaseException], None]) -> None:
        self._fail = fail

    def spawn(self, name: str, target: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                target()
            except BaseException as error:
                self._fail(error)

        thread = threading.Thread(target=guarded, name=f"redrive-{name}", daemon=True)
        thread.start()
        return thread
