"""One fuzz target for each parser.

Each target checks that any input gives the documented outcome, and that a parsed value survives being written
and read again.
"""

import json
import math
from types import SimpleNamespace

from msgspec.structs import replace

from redrive.core.model.errors import Category, RedriveError
from redrive.core.model.failure import Fault
from redrive.core.model.ladder import Reason
from redrive.core.model.record import make_record
from redrive.core.model.selector import Selector
from redrive.core.stored.checkpoint import METADATA_LIMIT, Checkpoint, inherit
from redrive.core.stored.export import decode_line, encode_line
from redrive.core.stored.foreign_headers import read_foreign
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.stored.header_writer import write_block
from redrive.core.stored.ledger import Entry, decode_ledger
from redrive.core.util.units import parse_duration, parse_rate, parse_size
from tests.support.programs import ROOT

NOW = 1_800_000_000_000
# These match the commit of the golden checkpoint, so that its mutations pass the parser's first checks.
TOPIC_ID, OFFSET, END = "MkU3OEVBNTcwNTJENDM2Qg", 1000, 10**6


def header_block(data):
    """Reads `data` as headers separated by zero bytes. Each is `name=value`, or only `name` for null."""
    parts = (each.partition(b"=") for each in data.split(b"\0"))
    headers = [(name.decode(errors="replace"), value if sign else None) for name, sign, value in parts]
    block = HeaderBlock(_record(headers))
    assert 0 <= block.due <= NOW + 366 * 86_400_000
    assert block.damage() or (block.due and block.group)
    assert headers[: len(block.producer_headers)] == block.producer_headers
    failed = block.envelope().with_failure(Fault(Category.POISON, "E").at(NOW / 1000), NOW / 1000)
    _assert_round_trip(failed.dead(Reason.UNROUTABLE), block.producer_headers)
    if not block.damage():
        _assert_round_trip(block.envelope().dead(Reason.EXHAUSTED), block.producer_headers)
    _, own = read_foreign(_record(headers), "g")
    assert set(own) <= set(headers)


def _assert_round_trip(envelope, own):
    written = write_block(envelope)
    assert sum(len(name) + len(value) for name, value in written) < 16_384
    block = HeaderBlock(_record([*own, *written]))
    read = block.envelope()
    assert (block.producer_headers, read.failures[-1]) == (own, envelope.failures[-1])
    # Earlier failures may be dropped to fit the size limit, so they are not compared.
    assert replace(read, failures=()) == replace(envelope, failures=())


def checkpoint(data):
    read = _inherit(_text(data))
    # This result means that the topic was deleted and created again after the commit.
    if read == Checkpoint(0, topic_id=TOPIC_ID):
        return
    assert (read.offset, read.topic_id) == (OFFSET, TOPIC_ID)
    assert read.end <= END
    assert list(read.open) == sorted(read.open)
    assert all(offset >= OFFSET for offset in read.open)
    assert len(read.encode()) <= METADATA_LIMIT
    assert _inherit(read.encode(limit=10**9)) == read


def _inherit(metadata):
    return inherit(OFFSET, metadata, topic_id=TOPIC_ID, first=0, end=END)


def ledger(data):
    entry, refusal = _outcome(decode_ledger, data, RedriveError)
    assert refusal is None or "Upgrade Redrive" in refusal
    if entry:
        assert entry.redrive == 1
        assert not isinstance(entry, Entry) or all(min(each) >= 0 for each in entry.offsets)
        assert decode_ledger(entry.encode()) == entry


def export_file(data):
    record, refusal = _outcome(decode_line, _text(data))
    assert record or refusal
    for each in filter(None, [record, make_record("t", 0, 0, NOW, data, data, [("h", data)])]):
        line = encode_line(each)
        assert line.isascii()
        assert line.isprintable()
        assert decode_line(line) == each


def selectors(data):
    selector, refusal = _outcome(Selector.parse, text := _text(data))
    if refusal:
        assert "is not a selector" in refusal
        return
    assert str(selector) == text
    value = {"a": [{"b": 0}, None, [True]], "id": "x"}
    decoders = SimpleNamespace(plain=lambda _: value, plain_key=lambda _: value)
    assert isinstance(selector.select(_record([("a", data)]), "t", decoders), str | None)


def durations(data):
    """Fuzzes durations, sizes and rates together, because they share the syntax for numbers."""
    text = _text(data)
    for parse in (parse_duration, parse_size, parse_rate):
        number, refusal = _outcome(parse, text)
        if refusal:
            assert refusal.startswith(f'"{text}" ')
            assert "Write" in refusal
            continue
        assert 0 <= number < math.inf
        if parse is parse_rate:
            assert number > 0
        elif number < 10**15:  # The syntax allows at most 15 digits.
            assert parse(f"{number:.6f}s" if parse is parse_duration else str(number)) == number


def _outcome(parse, given, refusal=ValueError):
    try:
        return parse(given), None
    except refusal as error:
        return None, str(error)


def _text(data):
    """Decodes bytes as Python decodes command-line arguments, which can give lone surrogates."""
    return data.decode(errors="surrogateescape")


def _record(headers):
    return make_record("t", 0, 0, NOW, None, None, headers)


def _golden(name):
    return (ROOT / "tests/golden" / name).read_bytes().strip()


def _blocks():
    spring = {"kafka_dlt-original-topic": "t", "kafka_dlt-exception-message": "Listener failed; down"}
    connect = {f"__connect.errors.{name}": "1" for name in ("topic", "partition", "offset")}
    blocks = [*json.loads(_golden("blocks.json")).values(), spring, connect]
    return ["\0".join(f"{name}={text}" for name, text in block.items()).encode() for block in blocks]


SEEDS = {
    header_block: _blocks(),
    checkpoint: [_golden("checkpoint.json")],
    ledger: [_golden("ledger.json")],
    export_file: _golden("export.jsonl").splitlines(),
    selectors: [b"key", b"topic", b"header.a", b"value.a.0.b"],
    durations: [b"1h30m", b"5.seconds", b".5 ms", b"64 MiB", b"1.5kb", b"5/10s", b"10 per minute"],
}
