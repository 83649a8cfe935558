"""Marks dead letters as discarded in the ledger."""

from array import array
from collections import defaultdict

from redrive.adapters.kafka.admin.cluster import PartitionRef
from redrive.core.model.plan import ledger_of
from redrive.core.stored.ledger import Action
from redrive.core.util.ranges import to_ranges
from redrive.ops.context import OpsContext
from redrive.ops.dlq.selection import Selection
from redrive.ops.dlq.snapshot import DlqSnapshot
from redrive.ops.outcome import Consent, Outcome


def discard(context: OpsContext, selection: Selection, consent: Consent) -> Outcome:
    """Preview the selected dead letters, and mark them as discarded if consent is given."""
    snapshot, outcome = DlqSnapshot(context), Outcome()
    offsets = defaultdict[PartitionRef, "array[int]"](lambda: array("q"))
    for letter in snapshot.selected(selection):
        outcome.preview._add(letter)
        offsets[letter._record.topic, letter._record.partition].append(letter._record.offset)
    if consent.given(outcome):
        with context.ledger_writer() as ledger:
            for (topic, number), chosen in offsets.items():
                ranges = to_ranges(chosen)
                ledger.write(ledger_of(topic), Action.DISCARD, snapshot.topics[topic], number, ranges)
                outcome.done += len(chosen)
    return outcome
