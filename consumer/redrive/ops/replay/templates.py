"""Builds the replay of a dead letter from that of an earlier one whose header block is nearly the same."""

import re
from typing import NamedTuple

from redrive.core.model.record import Origin
from redrive.core.stored.header_writer import MAX_HEADERS
from redrive.ops.changes.spool import SpooledRecord
from redrive.ops.reading.snapshot import LetterRow

_MAX_TEMPLATES = 1000
_MAX_KEY_BYTES = 2000
# The headers that a replay keeps, but for the error's message: those that records share, and the rest.
_SHARED = [
    f"redrive-{name}"
    for name in (
        "group",
        "handler",
        "origin-topic",
        "origin-partition",
        "replays",
        "category",
        "error-type",
        "release",
    )
]
_OWN = [
    f"redrive-{name}"
    for name in ("origin-offset", "origin-timestamp", "first-failed", "last-failed", "history")
]
# The values of `_OWN` as Redrive writes them, with the history of one repeated error. Reading such values and
# writing them again changes no byte.
_AS_WRITTEN = re.compile(
    rb"(?:(?:0|[1-9]\d{0,17}) ){2}(?:[1-9]\d{12} ){2}"
    rb'\[(?:\{"at":[1-9]\d{12}\}(?:,\{"at":[1-9]\d{12}\}){0,18})?\]'
)


class _Template(NamedTuple):
    topic: str
    origin: Origin
    block: dict[str, bytes | None]


class ReplayTemplates:
    """Remembers the records that `ReplayRecordBuilder` built, and copies them with another letter's values.

    The copy is the record that the builder would return, provided that the replay writes to a level, and
    neither transforms nor masks. Whether a dead letter is held back depends only on the shared values.
    """

    def __init__(self) -> None:
        self._templates: dict[tuple[str, tuple[bytes | None, ...]], _Template] = {}

    def remember(self, row: LetterRow, origin: Origin, built: SpooledRecord) -> None:
        """Keep the record that was built for a dead letter, if others can be copied from it."""
        record, parts = row.record, _parts(row.block.raw)
        # A dead letter whose origin is unreadable gets its own position instead, which no other shares.
        if parts is None or origin == record.location or len(built.headers) >= MAX_HEADERS:
            return
        if sum(map(len, filter(None, parts[0]))) <= _MAX_KEY_BYTES:
            if len(self._templates) >= _MAX_TEMPLATES:
                self._templates.clear()
            block = dict(built.headers[len(row.block.producer_headers) :])
            self._templates[record.topic, parts[0]] = _Template(built.topic, origin, block)

    def build(self, row: LetterRow) -> tuple[Origin, SpooledRecord] | None:
        """Return a dead letter's origin and the record that replays it, or `None` if no template fits."""
        record, parts = row.record, _parts(row.block.raw)
        if parts is None or (template := self._templates.get((record.topic, parts[0]))) is None:
            return None
        block, own = template.block | parts[1], row.block.producer_headers
        if len(own) + len(block) > MAX_HEADERS:
            return None
        block["redrive-error-message"] = row.message.encode()
        offset, timestamp = int(parts[1]["redrive-origin-offset"]), int(parts[1]["redrive-origin-timestamp"])
        origin = Origin(template.origin.topic, template.origin.partition, offset, timestamp)
        return origin, SpooledRecord(record.offset, template.topic, record.key, record.value, own, block)


def _parts(raw: dict[str, bytes | None]) -> tuple[tuple[bytes | None, ...], dict[str, bytes]] | None:
    """Return a block's shared values and its own, or `None` if writing its own again may change them."""
    own = {name: raw.get(name) or b"" for name in _OWN}
    return (tuple(map(raw.get, _SHARED)), own) if _AS_WRITTEN.fullmatch(b" ".join(own.values())) else None
