"""Builds the replay of a dead letter from that of an earlier one whose header block is nearly the same."""

from typing import NamedTuple

from redrive.core.model.record import Origin
from redrive.core.stored.header_writer import MAX_HEADERS
from redrive.ops.changes.spool import SpooledRecord
from redrive.ops.selection.stats import Summary

_MAX_TEMPLATES = 1000
_MAX_KEY_BYTES = 2000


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

    def remember(self, summary: Summary, origin: Origin, built: SpooledRecord) -> None:
        """Keep the record that was built for a dead letter, if others can be copied from it."""
        record, parts = summary.record, summary.block.replay_parts()
        # A dead letter whose origin is unreadable gets its own position instead, which no other shares.
        if parts is None or origin == record.location or len(built.headers) >= MAX_HEADERS:
            return
        if sum(map(len, filter(None, parts[0]))) <= _MAX_KEY_BYTES:
            if len(self._templates) >= _MAX_TEMPLATES:
                self._templates.clear()
            block = dict(built.headers[len(summary.block.producer_headers) :])
            self._templates[record.topic, parts[0]] = _Template(built.topic, origin, block)

    def build(self, summary: Summary) -> tuple[Origin, SpooledRecord] | None:
        """Return a dead letter's origin and the record that replays it, or `None` if no template fits."""
        record, parts = summary.record, summary.block.replay_parts()
        if parts is None or (template := self._templates.get((record.topic, parts[0]))) is None:
            return None
        block, own = template.block | parts[1], summary.block.producer_headers
        if len(own) + len(block) > MAX_HEADERS:
            return None
        block["redrive-error-message"] = summary.message.encode()
        offset, timestamp = int(parts[1]["redrive-origin-offset"]), int(parts[1]["redrive-origin-timestamp"])
        origin = Origin(template.origin.topic, template.origin.partition, offset, timestamp)
        return origin, SpooledRecord(record.offset, template.topic, record.key, record.value, own, block)
