"""Defines the interface of a payload format, and how all formats treat keys, tombstones and errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from msgspec import structs

from redrive.adapters.formats.annotations import describe_error
from redrive.adapters.formats.framing import framing_hint
from redrive.adapters.formats.shapes import Shape
from redrive.core.model.errors import DeserializationError, TransientError
from redrive.core.model.record import Record
from redrive.core.model.selector import TenantSelector

Decoder = Callable[[Record], Any]
_PAYLOAD_ERROR = "Cannot read the payload"

REGISTRY_WAIT = ContextVar[float | None]("registry_wait", default=None)
"""The seconds that decoding waits for a schema. With `None`, it waits until the request ends."""
_BRIEF_WAIT = 1.5


@contextmanager
def brief_registry_wait() -> Iterator[None]:
    """Within the block, decoding soon raises TransientError if the registry is slow.

    The request goes on in the background, so a later try can find the schema in the cache.
    """
    token = REGISTRY_WAIT.set(_BRIEF_WAIT)
    try:
        yield
    finally:
        REGISTRY_WAIT.reset(token)


@dataclass(frozen=True, slots=True)
class Codec:
    """The functions that decode and encode one payload format."""

    decode: Decoder
    """Decodes a record to the handler's annotated type."""
    plain: Decoder
    """Decodes a record to dicts, lists and scalars, for selectors and display."""
    write: Callable[[Any, str], bytes]
    """Encodes a value for the named topic."""
    ready: Callable[[Record], bool] | None = None
    """Returns whether a record can be decoded without waiting for the registry. It never blocks."""
    json_text: Callable[[Record], bytes] | None = None
    """For a format that holds JSON, returns that JSON as its producer wrote it, without a schema id."""
    rewrite: Callable[[Any, str, Record], bytes] | None = None
    """Like `write`, for a value that replaces a record's. It keeps what the value alone does not say."""
    plain_key: Decoder = attrgetter("key")
    """Decodes a record's key in the `key_format`."""
    write_key: Callable[[Any, str], bytes] | None = None
    """Encodes a key for the named topic. It is `None` if the key is just bytes."""
    shape: Shape = lambda: None
    """The fields that the schema or the handler's type gives the payload."""
    key_shape: Shape = lambda: None
    """The fields that the schema gives the key."""
    tenant: TenantSelector | None = None

    def encode(self, value: Any, topic: str, replacing: Record | None = None) -> bytes | None:
        """Encode a value for `topic`. Bytes are passed through, and None stays None, which is a tombstone.

        Raises TypeError or ValueError if the value does not fit the format.
        """
        if value is None:
            return None
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        if self.rewrite and replacing:
            return self.rewrite(value, topic, replacing)
        return self.write(value, topic)

    def encode_key(self, key: Any, topic: str) -> bytes | None:
        """Encode a key for `topic`, as `encode` does a value."""
        if key is None or isinstance(key, bytes):
            return key
        if self.write_key is None and not isinstance(key, str):
            raise TypeError(
                f"A key must be text or bytes, not {type(key).__name__}, unless key_format is set."
            )
        return self.write_key(key, topic) if self.write_key else key.encode(errors="surrogateescape")


def with_key(payload: Codec, key: Codec) -> Codec:
    """Return a codec that also decodes keys. A key that cannot be read fails as a bad payload does."""

    def plain_key(record: Record) -> Any:
        try:
            return key.plain(_key_as_value(record))
        except DeserializationError as error:
            raise DeserializationError(str(error).replace(_PAYLOAD_ERROR, "Cannot read the key", 1)) from None

    def decode(record: Record) -> Any:
        plain_key(record)
        return payload.decode(record)

    def ready(record: Record) -> bool:
        # Both are asked, so that both schemas are fetched at once.
        is_key_ready = key.ready is None or key.ready(_key_as_value(record))
        return (payload.ready is None or payload.ready(record)) and is_key_ready

    return replace(
        payload,
        decode=decode,
        plain_key=plain_key,
        write_key=key.write,
        key_shape=key.shape,
        ready=ready if payload.ready or key.ready else None,
    )


def _key_as_value(record: Record) -> Record:
    return structs.replace(record, value=record.key)


def decoder(format: str, parse: Callable[[bytes], Any]) -> Decoder:
    """Like `record_decoder`, for a function that needs only the payload."""
    return record_decoder(format, lambda record: parse(record.value or b""))


def record_decoder(format: str, parse: Decoder) -> Decoder:
    """Build a decoder that returns None for a tombstone, and raises DeserializationError if `parse` fails."""

    def decode(record: Record) -> Any:
        if record.value is None:
            return None
        try:
            return parse(record)
        except Exception as error:
            if format == "avro" and isinstance(error, TransientError):
                raise  # The registry is unavailable.
            raise unreadable(format, record, error) from None

    return decode


def unreadable(format: str, record: Record, error: Exception) -> DeserializationError:
    """The error for a payload that cannot be read. Raise it `from None`: `error` may quote the payload."""
    hint = framing_hint(record) if format in ("json", "avro", "protobuf") else ""
    return DeserializationError(f"{_PAYLOAD_ERROR} as {format}: {describe_error(error)}{hint}")
