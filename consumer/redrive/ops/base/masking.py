"""Builds the copy of a dead letter that may be shown, with the parts that `redact` names masked."""

import dataclasses
from copy import copy
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from redrive.adapters.formats import Codec
from redrive.core.model.dead_letter import FailedRecord
from redrive.core.model.errors import DeserializationError, TransientError
from redrive.core.model.record import Record
from redrive.core.redaction.parts import MASK, Path, Redaction, mask
from redrive.core.util.exact_json import dump_exact, parse_exact

L = TypeVar("L", bound=FailedRecord)

_HIDDEN = MASK.encode()
_UNREADABLE = (DeserializationError, TransientError, ValueError, RecursionError)


def masked_letter(redaction: Redaction, codec: Codec, letter: L) -> L:
    """Return a copy for display. It must never be replayed or exported, because its bytes are masked."""
    if not redaction:
        return letter
    shown = copy(letter)
    shown.record, shown.decoders = masked_record(redaction, codec, letter.record)
    shown.stored = shown.record
    return shown


def masked_record(redaction: Redaction, codec: Codec, record: Record) -> tuple[Record, Codec]:
    """Return a copy of a record for display, and a codec that gives its masked key and payload."""
    key_paths, paths = redaction.paths("key"), redaction.paths("value")
    key = _HIDDEN if record.key is not None and key_paths else record.key
    shown = replace(record, key=key, headers=redaction.mask_headers(record.headers))
    codec = dataclasses.replace(codec, plain_key=partial(_masked_key, codec, record, key_paths))
    if record.value is None or not paths:
        return shown, dataclasses.replace(codec, plain=lambda _: codec.plain(record))
    try:
        data, value = _masked_payload(codec, record, paths)
    except _UNREADABLE:
        data, value = _HIDDEN, MASK
    json_text = None if data is _HIDDEN else codec.json_text
    return replace(shown, value=data), dataclasses.replace(codec, plain=lambda _: value, json_text=json_text)


def _masked_key(codec: Codec, record: Record, paths: list[Path], _shown: Record) -> Any:
    key = codec.plain_key(record)
    return mask(key, paths if isinstance(key, dict | list) or not paths else [()])


def _masked_payload(codec: Codec, record: Record, paths: list[Path]) -> tuple[bytes, Any]:
    """Return the bytes to show, and the decoded value."""
    value = codec.plain(record)
    if not isinstance(value, dict | list):
        return _HIDDEN, MASK  # It has no fields, so the masked parts could be anywhere in it.
    if codec.json_text is None:
        return _HIDDEN, mask(value, paths)
    return dump_exact(mask(parse_exact(codec.json_text(record)), paths)).encode(), mask(value, paths)
