"""Reduces dead letters and retries to what a row of a list shows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec.structs import replace

from redrive.core.model.dead_letter import FailedRecord
from redrive.core.model.errors import DeserializationError, TransientError
from redrive.core.util.text import clipped
from redrive.ops.base.context import OpsContext
from redrive.ops.base.display import bytes_text

L = TypeVar("L", bound=FailedRecord)

_KEY_LENGTH = 200


@dataclass(frozen=True)
class ListEntry(Generic[L]):
    """A dead letter or retry without its key, headers and payload. `key` is masked and shortened."""

    letter: L
    key: str


def list_entries(context: OpsContext, letters: Iterable[L]) -> Iterator[ListEntry[L]]:
    """Yield an entry for each letter. The letters are emptied, so that a page of large ones stays small."""
    registry_is_down = False
    for letter in letters:
        letter.record = record = replace(letter.record, value=None)
        # A registry that does not answer would otherwise cost a timeout for each row.
        registry_is_down = registry_is_down or _needs_missing_registry(letter)
        if registry_is_down:
            key = bytes_text(context.shown(letter).record.key)
        else:
            key = context.key_text(record, letter.handler)
        letter.record = letter.stored = replace(record, key=None, headers=())
        yield ListEntry(letter, clipped(key, _KEY_LENGTH))


def _needs_missing_registry(letter: FailedRecord) -> bool:
    try:
        letter.decoders.plain_key(letter.record)
    except (DeserializationError, TransientError, ValueError, RecursionError) as error:
        return isinstance(error, TransientError)
    return False
