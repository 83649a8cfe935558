"""Decodes and encodes values with one Avro schema."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from redrive.adapters.formats.avro.resolution import Resolve, resolver
from redrive.adapters.formats.avro.types import Type, parse_schema
from redrive.adapters.formats.avro.wire import Wire
from redrive.adapters.formats.avro.writer import raw_value
from redrive.adapters.formats.shapes import Fields


class AvroSchema:
    """A parsed Avro schema.

    `framed` says that a payload has a schema id. Confluent's serializers then leave out the length of a value
    that is just bytes.
    """

    def __init__(self, text: str, references: Sequence[str] = ()) -> None:
        """Parse the schema `text`, with the texts of the schemas that it refers to. Raises ValueError."""
        self.text = text
        self._type = parse_schema([*references, text])
        self._wire = Wire(self._type)
        self._resolvers: dict[tuple[AvroSchema, bool], Resolve] = {}

    def fields(self) -> Fields | None:
        """Return the fields of the values that this schema gives."""
        return _fields([self._type])

    def read(
        self,
        data: bytes,
        reader: "AvroSchema | None" = None,
        *,
        with_branches: bool = False,
        framed: bool = False,
    ) -> Any:
        """Decode a payload that was written with this schema, and resolve it to `reader` if one is given.

        Raises ValueError for an invalid payload, or RecursionError for one that nests too deeply.
        """
        key = (reader or self, with_branches)
        if key not in self._resolvers:
            self._resolvers[key] = resolver(self._type, key[0]._type, with_branches=with_branches)
        return self._resolvers[key](data if framed and self._type.kind == "bytes" else self._wire.read(data))

    def write(self, value: Any, original: Any = None, *, framed: bool = False) -> bytes:
        """Encode a value, as `raw_value` describes. Raises ValueError or TypeError if it does not fit."""
        try:
            raw = raw_value(value, self._type, original)
            return bytes(raw) if framed and self._type.kind == "bytes" else self._wire.write(raw)
        except RecursionError:
            raise ValueError("it nests too deeply") from None


def _fields(types: list[Type]) -> Fields | None:
    members: dict[str, list[Type]] = {}
    while types:
        each, *types = types
        if each.kind not in ("union", "array", "record", "null"):
            return None
        types += each.members
        for field in each.fields:
            members.setdefault(field.name, []).append(field.type)
    return Fields({name: partial(_fields, each) for name, each in members.items()}, is_complete=True)
