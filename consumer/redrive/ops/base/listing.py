"""The iterator that `DeadLetters.list` and `DeadLetters.find` return."""

from collections.abc import Iterator
from typing import TypeVar

from redrive.core.model.errors import RedriveError

T = TypeVar("T")


class Listing(Iterator[T]):
    """Iterates over what is read from Kafka, and can release its Kafka consumer before it reaches the end."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items: Iterator[T] | None = items
        self._exhausted = False

    def __next__(self) -> T:
        if self._exhausted:
            raise StopIteration
        if self._items is None:
            # Simply ending the iteration would make a partial list look complete.
            raise RedriveError(
                "DeadLetters was closed before this list was read to its end. "
                "Read the list inside the `with` block, or call list() again."
            )
        try:
            return next(self._items)
        except StopIteration:
            self._exhausted = True
            raise

    def close(self) -> None:
        """Drop the only reference to the underlying generator, which then closes its consumer."""
        self._items = None
