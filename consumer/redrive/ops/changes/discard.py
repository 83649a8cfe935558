"""Marks dead letters as discarded in the ledger."""

from array import array
from collections import defaultdict

from redrive.adapters.kafka.admin.cluster import PartitionRef
from redrive.core.stored.ledger import Action
from redrive.core.util.ranges import to_ranges
from redrive.ops.base.context import OpsContext
from redrive.ops.changes.outcome import (
    Consent,
    Outcome,
    is_pending_with_key,
    note_overlap,
    note_released_keys,
)
from redrive.ops.changes.repeats import Repeats
from redrive.ops.reading.snapshot import DlqSnapshot
from redrive.ops.selection.filters import Selection
from redrive.ops.selection.stats import count_letter


def discard(context: OpsContext, selection: Selection, consent: Consent) -> Outcome:
    """Preview the selected dead letters, and mark them as discarded if consent is given.

    A dead letter that another command has marked since the preview is left as it is.
    """
    snapshot, outcome, repeats = DlqSnapshot(context), Outcome(), Repeats(context, Action.DISCARD)
    offsets = defaultdict[PartitionRef, "array[int]"](lambda: array("q"))
    with_key = 0
    for letter in snapshot.selected(selection):
        with_key += is_pending_with_key(letter)
        count_letter(outcome.preview, letter)
        repeats.add(letter.record, letter.status)
        offsets[letter.record.topic, letter.record.partition].append(letter.record.offset)
    outcome.notes += repeats.warnings()
    note_released_keys(context.config, outcome, with_key)
    if consent.given(outcome):
        with context.ledger_writer(consent.note) as ledger:
            snapshot.require_unchanged()
            snapshot.read_later_marks()
            for ref, chosen in offsets.items():
                ranges = to_ranges(offset for offset in chosen if not snapshot.marked_later(ref, offset))
                snapshot.mark(ledger, Action.DISCARD, ref, ranges)
                outcome.done += sum(end - start for start, end in ranges)
        note_overlap(outcome)
    return outcome
