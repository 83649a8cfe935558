"""The iterator that `DeadLetters.list` returns."""

from collections.abc import Iterator

from redrive.core.model.dead_letter import DeadLetter
from redrive.core.model.errors import RedriveError


class Listing(Iterator[DeadLetter]):
    """Iterates over dead letters, and can release its Kafka consumer before it reaches the end."""

    def __init__(self, letters: Iterator[DeadLetter]) -> None:
        self._letters: Iterator[DeadLetter] | None = letters
        self._exhausted = False

    def __next__(self) -> DeadLetter:
        if self._exhausted:
            raise StopIteration
        if self._letters is None:
            # Simply ending the iteration would make a partial list look complete.
            raise RedriveError(
                "DeadLetters was closed before this list was read to its end. "
                "Read the list inside the `with` block, or call list() again."
            )
        try:
            return next(self._letters)
        except StopIteration:
            self._exhausted = True
            raise

    def close(self) -> None:
        """Drop the only reference to the underlying generator, which then closes its consumer."""
        self._letters = None
