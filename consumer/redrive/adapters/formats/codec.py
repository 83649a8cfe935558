"""What every format offers, and the rules that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from redrive.adapters.formats.annotations import problem
from redrive.core.model.errors import DeserializationError, TransientError
from redrive.core.model.record import Record

Decoder = Callable[[Record], Any]


@dataclass(frozen=True, slots=True)
class Codec:
    decode: Decoder
    """Gives the annotated type."""
    plain: Decoder
    """Gives dicts, lists and scalars, for selectors and display."""
    write: Callable[[Any, str], bytes]
    ready: Callable[[Record], bool] | None = None
    """Whether a record can be read without waiting for the registry. Never blocks."""

    def encode(self, value: Any, topic: str) -> bytes | None:
        """Bytes go as they are, and `None` is a tombstone. A misfit is a TypeError or a ValueError."""
        if value is None:
            return None
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        return self.write(value, topic)


def decoder(format: str, parse: Callable[[bytes], Any]) -> Decoder:
    def decode(record: Record) -> Any:
        if record.value is None:
            return None
        try:
            return parse(record.value)
        except Exception as error:
            # Without the cause, whose text may quote the payload.
            raise _unreadable(format, error) from None

    return decode


def record_decoder(format: str, parse: Decoder) -> Decoder:
    """For a format that needs the headers too, and whose registry may be away."""

    def decode(record: Record) -> Any:
        if record.value is None:
            return None
        try:
            return parse(record)
        except TransientError:
            raise
        except Exception as error:
            raise _unreadable(format, error) from None

    return decode


def _unreadable(format: str, error: Exception) -> DeserializationError:
    return DeserializationError(f"Cannot read the payload as {format}: {problem(error)}")
