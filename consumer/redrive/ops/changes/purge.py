"""Deletes dead letters from the DLQ.

Kafka deletes only from the start of a partition, so a purge stops at the first record that must be kept.
"""

from redrive.adapters.kafka.admin.cluster import PartitionRef
from redrive.core.model.dead_letter import Status
from redrive.core.stored.ledger import Action
from redrive.ops.base.context import OpsContext
from redrive.ops.changes.outcome import Consent, Outcome, is_pending_with_key, note_released_keys
from redrive.ops.reading.snapshot import DlqSnapshot
from redrive.ops.selection.filters import Filters, Selection
from redrive.ops.selection.stats import count_letter


def purge(context: OpsContext, filters: Filters, consent: Consent) -> Outcome:
    """Preview the selected dead letters that can be deleted, and delete them if consent is given."""
    selection, snapshot, outcome = Selection(context, filters, "all"), DlqSnapshot(context), Outcome()
    delete_offsets, with_key = _find_delete_offsets(
        snapshot, selection, outcome, keep_pending=filters.get("status") is None
    )
    note_released_keys(context.config, outcome, with_key)
    if consent.given(outcome):
        with context.ledger_writer(consent.note) as ledger:
            snapshot.require_unchanged()
            for ref, offset in delete_offsets.items():
                context.cluster.delete_below(ref, offset)
                snapshot.mark(ledger, Action.PURGE, ref, [(snapshot.offset_ranges[ref].first, offset)])
        outcome.done = outcome.selected
    return outcome


def _find_delete_offsets(
    snapshot: DlqSnapshot, selection: Selection, outcome: Outcome, *, keep_pending: bool
) -> tuple[dict[PartitionRef, int], int]:
    """Return, for each partition, the offset below which all records may be deleted.

    The number counts the pending ones among them that have a key. This also fills in the preview and the
    held-back count in `outcome`.
    """
    # This call is here only to raise an error for an id that is not in the DLQ.
    selection.narrow(snapshot.offset_ranges)
    delete_offsets: dict[PartitionRef, int] = {}
    blockers: dict[PartitionRef, str] = {}
    with_key = kept = 0
    for record in snapshot.records(snapshot.offset_ranges):
        ref, letter = (record.topic, record.partition), snapshot.letter(record)
        if letter and outcome.selected + outcome.held_back != selection.limit and selection.matches(letter):
            if keep_pending and letter.status is Status.PENDING:
                kept += 1
                blockers.setdefault(ref, f"{record.location}, which is pending")
            elif ref in blockers:
                outcome.held_back += 1
            else:
                count_letter(outcome.preview, letter)
                delete_offsets[ref] = record.offset + 1
                with_key += is_pending_with_key(letter)
        elif letter is None:
            blockers.setdefault(ref, f"{record.location}, which is another group's")
        elif letter.status is Status.PENDING:
            blockers.setdefault(ref, f"{record.location}, which is pending")
    if kept:
        outcome.notes.append(f"{kept:,} pending will stay. To delete those, give --status pending.")
    if outcome.held_back:
        examples = "; ".join(list(blockers.values())[:3])
        outcome.notes.append(
            f"{outcome.held_back:,} held back: Kafka deletes only from the start of a partition, "
            f"and these come after records that must stay ({examples})."
        )
    return delete_offsets, with_key
