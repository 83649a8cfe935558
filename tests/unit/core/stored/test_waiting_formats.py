"""Pins what a waiting topic and its commits store."""

import json
from dataclasses import replace

from redrive.core.model.envelope import Envelope
from redrive.core.model.record import Origin, Record
from redrive.core.stored.checkpoint import Checkpoint, decode_checkpoint
from redrive.core.stored.checkpoint_records import joined, split
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.stored.header_writer import write_block
from tests.support.programs import ROOT

GOLDEN = json.loads((ROOT / "tests/golden/waiting.json").read_text())
NOW, TOPIC_ID = 1_800_000_000_000, "MkU3OEVBNTcwNTJENDM2Qg"
LEVELS = "retry-fast", "retry-medium"
WHOLE = Checkpoint(1000, 5000, NOW, (1000, 1001, 4200), topic_id=TOPIC_ID, levels=LEVELS)


def as_headers(stored):
    return [(name, text.encode()) for name, text in stored.items()]


def test_the_format_of_a_moved_record_is_pinned():
    origin, headers = Origin("vendor-events", 3, 1_234_567, NOW), as_headers(GOLDEN["moved"])
    envelope = Envelope("vendor-service", "default", origin, due=NOW + 3000)
    block = HeaderBlock(Record("vendor-events-retry-waiting", 3, 0, NOW, b"key", b"", headers))
    assert (block.is_moved, block.envelope()) == (True, envelope)
    assert write_block(envelope) == headers


def test_the_formats_of_a_checkpoint_record_and_of_the_commit_that_points_to_it_are_pinned():
    record, committed = GOLDEN["checkpoint record"], replace(WHOLE.cut(4200), whole=(5000,))
    value, headers = record["value"].encode(), as_headers(record["headers"])
    assert split(WHOLE, "vendor-service-retry-waiting", ("vendor-events-retry-waiting", 3), NOW / 1000) == [
        (value, headers)
    ]
    assert (committed.encode(), decode_checkpoint(GOLDEN["commit"])) == (GOLDEN["commit"], committed)
    assert joined(committed, {5000: value}) == replace(WHOLE, whole=(5000,))
