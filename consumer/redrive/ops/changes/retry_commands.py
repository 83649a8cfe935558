"""Tells the stages to run waiting retries now, or to dead-letter them."""

from array import array
from collections import defaultdict

from redrive.config.section import config_error
from redrive.core.model.plan import WAITING_STAGE, ledger_of
from redrive.core.stored.ledger import Action
from redrive.core.util.ranges import to_ranges
from redrive.ops.base.context import OpsContext
from redrive.ops.changes.outcome import Consent, Outcome
from redrive.ops.reading.retries import waiting_retries
from redrive.ops.selection.filters import Selection
from redrive.ops.selection.stats import count_letter


def send_command(
    context: OpsContext, action: Action, levels: list[int], selection: Selection, consent: Consent
) -> Outcome:
    """Write a run-now or dead-letter command for the selected retries to the ledger, if consent is given.

    The stages read the command from the ledger and carry it out.
    """
    is_waiting = context.names.waiting in levels
    if is_waiting and action is Action.RUN_NOW:
        cure = "Leave the stage out, to run the retries that they wait for."
        raise config_error("", "stage", f"the messages of {WAITING_STAGE} run only in their turn. {cure}")
    outcome, offsets = Outcome(), defaultdict[tuple[str, int], "array[int]"](lambda: array("q"))
    topics = context.cluster.topics(topic for level in levels for topic in context.names.topics(level))
    for retry in selection.apply(waiting_retries(context, levels, selection.ids)):
        count_letter(outcome.preview, retry)
        offsets[retry.record.topic, retry.record.partition].append(retry.record.offset)
    if outcome.selected and is_waiting:
        outcome.notes.append(f"A message of {WAITING_STAGE} goes to the DLQ when its turn comes.")
    if outcome.selected and action is Action.DEAD_LETTER and context.config.dlq.hold_key:
        outcome.notes.append(
            "Under dlq.hold_key, a key is free only once you replay or discard its dead letter."
        )
    if consent.given(outcome):
        with context.ledger_writer(consent.note) as ledger:
            for (topic, number), chosen in offsets.items():
                dlq = context.names.dlq(context.names.source(topic, topic))
                ledger.write(ledger_of(dlq), action, topics[topic], number, to_ranges(chosen))
                outcome.done += len(chosen)
    return outcome
