"""How threads reach the engine."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVarTuple

Arguments = TypeVarTuple("Arguments")


class Inbox:
    def __init__(self) -> None:
        self._actions: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._rung = False

    def post(self, action: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
        """Have `action` run in the engine's next turn. Safe from any thread, and from a signal handler."""
        self._actions.append((action, arguments))
        if not self._rung:
            self._rung = True
            self._bell.put(None)

    def relay(self, action: Callable[[*Arguments], object]) -> Callable[[*Arguments], None]:
        """A stand-in for `action` that posts it."""
        return partial(self.post, action)  # type: ignore[return-value]

    def wait(self, timeout: float) -> None:
        """Until something is posted. `serve` must follow."""
        with suppress(Empty):
            self._bell.get(timeout=max(timeout, 0))
        self._rung = False

    def serve(self) -> None:
        actions = self._actions
        for _ in range(len(actions)):
            action, arguments = actions.popleft()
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
