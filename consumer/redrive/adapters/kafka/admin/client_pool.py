"""Reuses Kafka clients between requests, because connecting costs more than a request does."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from confluent_kafka import Consumer
from confluent_kafka.admin import AdminClient

C = TypeVar("C", AdminClient, Consumer)


class ClientPool:
    """Keeps one idle client for each name. A client is used by only one thread at a time."""

    def __init__(self) -> None:
        self._idle: dict[str, Any] = {}

    @contextmanager
    def borrow(self, name: str, make: Callable[[], C]) -> Iterator[C]:
        """Yield the idle client called `name`, or a new one from `make`, and return it to the pool after.

        If the block raises, the client is not reused, because it could wait for ever on a stale coordinator.
        It is closed at once. Otherwise the exception would keep it and its threads alive until the next
        garbage collection.
        """
        client: C = self._idle.pop(name, None)
        if client is None:
            client = make()
        with ExitStack() as closer:
            closer.push(client)
            try:
                yield client
            finally:
                client.poll(0)
            if self._idle.setdefault(name, client) is client:
                closer.pop_all()

    def close(self) -> None:
        """Close every idle client."""
        with ExitStack() as closer:
            for name in list(self._idle):
                if (client := self._idle.pop(name, None)) is not None:
                    closer.push(client)
