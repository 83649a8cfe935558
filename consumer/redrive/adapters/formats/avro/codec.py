"""Avro, by a local schema or by a registry's."""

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
    return _codec(
        annotation, lambda record: schema.read(record.value or b""), lambda value, _: schema.write(value)
    )


def registry_codec(cache: "SchemaCache", reader: AvroSchema | None, annotation: Any) -> Codec:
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
        # First, so that a value which does not fit registers nothing.
        body = reader.write(value) if reader else None
        if topic not in ids:
            ids[topic] = cache.registry.id_for(f"{topic}-value", reader.text if reader else None)
        # Fetched in any case: the Harness's clock does not wait for a background request.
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
