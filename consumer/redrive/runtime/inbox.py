"""Carries events from other threads to the engine."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVarTuple

Arguments = TypeVarTuple("Arguments")


class Inbox:
    """A queue of actions. Any thread posts them, and the thread that steps the engine runs them."""

    def __init__(self) -> None:
        self._actions: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        # This lock is held while nothing has been posted. A SimpleQueue would be simpler, but before
        # Python 3.13 its `get` can wait for ever if the timeout runs out just as it begins.
        self._empty = threading.Lock()
        self._empty.acquire()

    def post(self, action: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
        """Have `action` run before the engine's next step. Safe from any thread or signal handler."""
        self._actions.append((action, arguments))
        self.wake()

    def wrap(self, action: Callable[[*Arguments], object]) -> Callable[[*Arguments], None]:
        """A function that posts `action` with the arguments that it is given."""
        return partial(self.post, action)  # type: ignore[return-value]

    def wait(self, timeout: float) -> None:
        """Wait until something is posted, or for `timeout` seconds. Call `serve` next."""
        self._empty.acquire(timeout=max(timeout, 0))

    def serve(self) -> None:
        """Run the actions that have been posted so far."""
        actions = self._actions
        for _ in range(len(actions)):
            action, arguments = actions.popleft()
            action(*arguments)

    def wake(self) -> None:
        """End the present or the next `wait`."""
        if self._empty.locked():
            with suppress(RuntimeError):  # Another thread has released the lock first.
                self._empty.release()
