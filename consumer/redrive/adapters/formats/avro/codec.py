"""Builds the Avro codecs, for a local schema or for schemas from a registry."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from redrive.adapters.formats.annotations import converter
from redrive.adapters.formats.avro.schema import AvroSchema
from redrive.adapters.formats.codec import Codec, record_decoder
from redrive.adapters.formats.framing import prefix, unframe
from redrive.adapters.formats.typed_fields import annotated_fields
from redrive.core.model.record import Record, last_header

if TYPE_CHECKING:
    from redrive.adapters.formats.avro.schema_cache import SchemaCache


def local_codec(schema: AvroSchema, annotation: Any) -> Codec:
    """Return a codec for plain Avro payloads, which are all written with `schema` and have no schema id."""

    def read(record: Record, with_branches: bool = False) -> Any:
        return schema.read(record.value or b"", with_branches=with_branches)

    return _codec(
        annotation, schema, read, lambda value, _, record: schema.write(value, _branches(read, record))
    )


def registry_codec(cache: "SchemaCache", reader: AvroSchema | None, annotation: Any, part: str) -> Codec:
    """Return a codec for the `value` or `key` of records that carry the id of a schema in the registry.

    If `reader` is given, decoded values are resolved to that schema, and values are encoded with it.
    Otherwise values are encoded with the latest schema of the subject `TOPIC-value` or `TOPIC-key`.
    """
    ids: dict[str, int] = {}

    def ready(record: Record) -> bool:
        framed = None if record.value is None else unframe(record, part)
        return framed is None or cache.ready(framed[0])

    def read(record: Record, with_branches: bool = False) -> Any:
        framed = unframe(record, part)
        if framed is None:
            raise ValueError(f"it names no schema, in a prefix or in the __{part}_schema_id header")
        return cache.get(framed[0]).read(framed[1], reader, with_branches=with_branches, framed=True)

    def write(value: Any, topic: str, replaced: Record | None) -> bytes:
        original = _branches(read, replaced)
        if replaced and last_header(replaced.headers, f"__{part}_schema_id") is not None:
            # The record keeps its headers, so the new payload must have that schema, and no prefix.
            if (framed := unframe(replaced, part)) is None:
                raise ValueError(f"the __{part}_schema_id header names no schema")
            return cache.get(framed[0]).write(value, original, framed=True)
        # The value is encoded first, so that an invalid value does not register a schema.
        body = reader.write(value, original, framed=True) if reader else None
        if topic not in ids:
            ids[topic] = cache.registry.id_for(f"{topic}-{part}", reader.text if reader else None)
        if body is None:
            body = cache.get(ids[topic]).write(value, original, framed=True)
        return prefix(ids[topic]) + body

    return _codec(annotation, reader, read, write, ready)


def _branches(read: Callable[..., Any], replaced: Record | None) -> Any:
    """Decode the payload that a new value replaces, with the branch of each union."""
    with suppress(ValueError, RecursionError):  # A payload that cannot be read has no branches to keep.
        return replaced and read(replaced, with_branches=True)
    return None


def _codec(
    annotation: Any,
    schema: AvroSchema | None,
    read: Callable[..., Any],
    write: Callable[[Any, str, Record | None], bytes],
    ready: Callable[[Record], bool] | None = None,
) -> Codec:
    convert = converter(annotation)
    typed = record_decoder("avro", lambda record: convert(read(record)))
    plain = record_decoder("avro", read)
    shape = schema.fields if schema else lambda: annotated_fields(annotation)
    return Codec(
        typed, plain, lambda value, topic: write(value, topic, None), ready, rewrite=write, shape=shape
    )
