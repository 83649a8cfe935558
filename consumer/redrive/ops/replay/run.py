"""Runs a replay: selects and spools dead letters, asks for consent, sends, and optionally waits."""

from redrive.core.model.plan import Ordering
from redrive.core.stored.ledger import Action
from redrive.ops.base.context import OpsContext
from redrive.ops.changes.outcome import (
    Consent,
    Outcome,
    is_pending_with_key,
    note_overlap,
    note_released_keys,
)
from redrive.ops.changes.repeats import Repeats
from redrive.ops.changes.spool import Spool, open_database, open_spool
from redrive.ops.reading.retry_index import LadderFollower
from redrive.ops.reading.snapshot import DlqSnapshot
from redrive.ops.replay.canary import STEP_SIZES, Canary
from redrive.ops.replay.chooser import Chooser
from redrive.ops.replay.key_order import KeyOrder
from redrive.ops.replay.options import ReplayOptions
from redrive.ops.replay.replay_records import ReplayRecordBuilder
from redrive.ops.replay.replayer import Replayer
from redrive.ops.replay.results import ReplayTotals, wait_for_results
from redrive.ops.selection.filters import Selection
from redrive.ops.selection.stats import Kind, count_letter


class Replay:
    """One replay. It builds all records before it sends any, so a failing transform changes nothing."""

    def __init__(
        self, context: OpsContext, selection: Selection, builder: ReplayRecordBuilder, options: ReplayOptions
    ) -> None:
        self._context = context
        self._selection = selection
        self._builder = builder
        self._options = options
        self._outcome = Outcome()
        self._snapshot = DlqSnapshot(context)
        self._snapshot.require_marks()
        self._repeats = Repeats(context, Action.REPLAY)
        self._reports = ReplayTotals(context, builder.replay_id)

    def run(self, consent: Consent) -> Outcome:
        """Replay the selected dead letters if consent is given."""
        context, options, outcome = self._context, self._options, self._outcome
        with open_spool() as spool, open_database() as database:
            order = KeyOrder(context, database)
            chooser = Chooser(context, self._snapshot, self._builder, options, order, outcome)
            self._select_and_spool(spool, chooser, has_preview=bool(consent.confirm or consent.dry_run))
            spool.require_topics(context.cluster)
            outcome.notes[:0] = self._repeats.warnings()
            if outcome.selected and outcome.superseded is None and not outcome.maybe_superseded:
                outcome.notes.append("Replayed messages arrive after newer ones of the same key.")
            elif outcome.selected and not (outcome.superseded or outcome.maybe_superseded):
                reached = " that the service has gone on to" if self._builder.is_strict else " in the source"
                outcome.notes.append(f"None of them has a newer record of the same key{reached}.")
            if not consent.given(outcome):
                return outcome
            follower = LadderFollower(context, self._builder.replayed_at) if options.wait else None
            replayer = Replayer(context, self._snapshot, spool, options.rate, options.batch_size, chooser)
            self._send(spool, replayer, consent.note)
        if follower and outcome.done and not outcome.stopped:
            wait_for_results(context, self._snapshot, follower, self._reports, outcome)
        return outcome

    def _send(self, spool: Spool, replayer: Replayer, note: str) -> None:
        context, options, outcome = self._context, self._options, self._outcome
        with context.ledger_writer(note, transformed=self._builder.transforms) as ledger:
            if options.canary is None:
                replayer.run(options.group, ledger, outcome)
            else:
                spool.assign_steps(STEP_SIZES, by_partition=context.config.ordering is Ordering.PARTITION)
                names = context.names
                levels = [each for each in range(len(names.stages)) if spool.topics & {*names.topics(each)}]
                canary = Canary(context, options.canary, levels, self._reports, outcome)
                canary.run(lambda step: replayer.run(options.group, ledger, outcome, step))
        if late := len(replayer.superseded):
            outcome.held_back += late
            outcome.notes.append(
                f"{late:,} held back: the service went on to a newer message of the key during the replay."
            )
        if not outcome.stopped:
            note_overlap(outcome, late)

    def _select_and_spool(self, spool: Spool, chooser: Chooser, *, has_preview: bool) -> None:
        """Spool a record for each dead letter to replay, and fill in the preview in `outcome`."""
        context, builder, outcome, released = self._context, self._builder, self._outcome, 0
        waiting = context.names.waiting
        topics = (
            context.cluster.topics(context.names.topics(waiting)) if waiting and builder.is_strict else {}
        )
        for letter, choice in chooser.chosen(self._selection, has_preview=has_preview):
            record, origin, built = letter.record, letter.envelope.origin, builder.build(letter)
            if topic := topics.get(built.topic):
                # A key's copies must stay in one partition, even if the topic has gained partitions.
                found = choice.waiting_partition
                built.partition = origin.partition % topic.partitions if found is None else found
            spool.add((record.topic, record.partition), origin, built, Kind.of(letter).cause.id, choice.round)
            count_letter(outcome.preview, letter)
            self._repeats.add(record, letter.status)
            released += builder.leaves_its_key(letter) and is_pending_with_key(letter)
        note_released_keys(context.config, outcome, released)
