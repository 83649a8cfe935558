"""Checks that the released code reads, or safely passes over, what today's code adds to the stored formats.

Run it with: python -m tests.system.compatibility.released_reader
"""

import json
import subprocess
import sys
from dataclasses import replace

from benchmarks.outage import ADAPTIVE, DOWN
from benchmarks.virtual_service import VirtualService
from redrive import Category
from redrive.core.model.failure import DEFERRAL, Fault
from redrive.core.stored.ledger import Action, Entry
from redrive.core.stored.partition_status import encode_metadata
from redrive.core.stored.witness import Witness
from tests.support.programs import ROOT
from tests.system.compatibility.release import released_code

RECORDS = 3000
WITNESS = Witness(RECORDS - 1, 0, "0" * 16)
READER = """
import json, sys
from redrive.core.block import Block
from redrive.core.checkpoint import inherit
from redrive.core.ledger import decode_entry
from redrive.core.progress import Progress
from redrive.core.record import Record

given = json.load(sys.stdin)
finished = []
for offset, metadata, keys in given["commits"]:
    progress = Progress(inherit(offset, metadata, log="", first=0, end=len(keys)), keyed=True)
    unread = [Record("t", 0, n, 0, keys[n].encode(), b"") for n in range(offset, len(keys))]
    finished.append([*range(offset), *(each.offset for each in unread if not progress.read(each))])
headers = [(name, value.encode()) for name, value in given["deferral"]]
block = Block(Record("t-retry-fast", 0, 0, 1_800_000_000_000, None, None, headers))
entries = [decode_entry(line.encode()) for line in given["orders"]]
marked = decode_entry(given["mark"].encode()).offsets
print(json.dumps([finished, block.damage(), block.envelope().attempts, entries, marked]))
"""


def commit_during_an_outage(keys):
    """Returns a commit that was made after probes far ahead, and the offsets that are really finished."""
    service = VirtualService(lambda _: DOWN, ADAPTIVE)
    service.send(RECORDS, keys)
    service.run(300)
    service.engines[0].commit()
    commit = next(each for each in service.engines[0].step().partitions if each.partition.level == 0)
    metadata = encode_metadata(replace(commit.checkpoint, witness=WITNESS), commit.report, commit.retries)
    assert '"report"' in metadata
    assert '"witness"' in metadata
    keys_by_offset = [record.key.decode() for record in service.topics["t"].records.values()]
    return [commit.checkpoint.offset, metadata, keys_by_offset], sorted(service.failed_calls)


def deferral_headers():
    service = VirtualService(lambda _: Fault(Category.TRANSIENT, DEFERRAL, deferral=5), {})
    service.send(1)
    service.run(1)
    return [(name, value.decode()) for name, value in service.topics["t-retry-fast"].records[0].headers]


def entry(action, **fields):
    place = {"topic": "t", "topic_id": "new", "partition": 0, "offsets": [(0, 5)]}
    return Entry(action=action, group="g", by="ops", at=0, **place, **fields).encode().decode()


def check():
    commits, finished = zip(*map(commit_during_an_outage, [None, 700]), strict=True)
    orders = (ROOT / "tests/golden/steering.jsonl").read_text().splitlines()[:-1]
    orders.append(entry(Action.ADOPT, old_id="old"))
    mark = entry(Action.REPLAY, witness=WITNESS.encode())
    given = json.dumps({"commits": commits, "deferral": deferral_headers(), "orders": orders, "mark": mark})
    with released_code():
        output = subprocess.check_output([sys.executable, "-c", READER], input=given, text=True)
    assert json.loads(output) == [list(finished), None, 0, [None] * len(orders), [[0, 5]]]
    print(
        "The released code reads checkpoints with probes, reports and witnesses, marks with witnesses, and "
        "deferrals. It passes over orders and adoptions."
    )


if __name__ == "__main__":
    check()
