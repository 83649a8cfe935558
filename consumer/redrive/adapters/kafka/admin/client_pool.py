"""Keeps clients between questions, because connecting costs more than asking."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from confluent_kafka import Consumer
from confluent_kafka.admin import AdminClient

C = TypeVar("C", AdminClient, Consumer)


class ClientPool:
    """Holds one client of each name, and lends it to one thread at a time."""

    def __init__(self) -> None:
        self._idle: dict[str, Any] = {}

    @contextmanager
    def borrow(self, name: str, make: Callable[[], C]) -> Iterator[C]:
        """A client that has failed is not kept: it can wait for ever on the coordinator that it knew.

        It is closed at once, as its error holds it, and its threads, until the next garbage collection.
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
        with ExitStack() as closer:
            for name in list(self._idle):
                if (client := self._idle.pop(name, None)) is not None:
                    closer.push(client)
