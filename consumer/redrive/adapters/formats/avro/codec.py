"""Builds the Avro codecs, for a local schema or for schemas from a registry."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from redrive.adapters.formats.annotations import converter
from redrive.adapters.formats.avro.schema import AvroSchema
from redrive.adapters.formats.codec import Codec, Decoder, record_decoder
from redrive.adapters.formats.framing import prefix, unframe
from redrive.core.model.record import Record

if TYPE_CHECKING:
    from redrive.adapters.formats.avro.schema_cache import SchemaCache


def local_codec(schema: AvroSchema, annotation: Any) -> Codec:
    """Return a codec for plain Avro payloads, which are all written with `schema` and have no schema id."""
    return _codec(
        annotation, lambda record: schema.read(record.value or b""), lambda value, _: schema.write(value)
    )


def registry_codec(cache: "SchemaCache", reader: AvroSchema | None, annotation: Any) -> Codec:
    """Return a codec for payloads that carry the id of a schema in the registry.

    If `reader` is given, decoded values are resolved to that schema, and values are encoded with it.
    Otherwise values are encoded with the latest schema of the subject `TOPIC-value`.
    """
    ids: dict[str, int] = {}

    def ready(record: Record) -> bool:
        framed = None if record.value is None else unframe(record)
        return framed is None or cache.ready(framed[0])

    def read(record: Record) -> Any:
        framed = unframe(record)
        if framed is None:
            raise ValueError("it names no schema, in a prefix or in the __value_schema_id header")
        return cache.get(framed[0]).read(framed[1], reader)

    def write(value: Any, topic: str) -> bytes:
        # The value is encoded first, so that an invalid value does not register a schema.
        body = reader.write(value) if reader else None
        if topic not in ids:
            ids[topic] = cache.registry.id_for(f"{topic}-value", reader.text if reader else None)
        # The schema is fetched even if `reader` encoded the value. This fills the cache for the Harness,
        # whose virtual clock does not wait for a background request.
        registered = cache.get(ids[topic])
        return prefix(ids[topic]) + (registered.write(value) if body is None else body)

    return _codec(annotation, read, write, ready)


def _codec(
    annotation: Any,
    read: Decoder,
    write: Callable[[Any, str], bytes],
    ready: Callable[[Record], bool] | None = None,
) -> Codec:
    convert = converter(annotation)
    typed = record_decoder("avro", lambda record: convert(read(record)))
    return Codec(typed, record_decoder("avro", read), write, ready)
