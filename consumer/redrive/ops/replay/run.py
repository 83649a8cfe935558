"""Runs a replay: selects and spools dead letters, asks for consent, sends, and optionally waits."""

from array import array
from collections import Counter

from redrive.adapters.kafka.errors import Denied
from redrive.core.model.dead_letter import Status
from redrive.core.model.plan import Ordering
from redrive.core.stored.ledger import Action
from redrive.ops.base.context import OpsContext
from redrive.ops.changes.outcome import Consent, Outcome, note_overlap
from redrive.ops.changes.repeats import Repeats
from redrive.ops.changes.spool import Spool, open_spool
from redrive.ops.reading.retry_index import LadderFollower
from redrive.ops.reading.snapshot import DlqSnapshot
from redrive.ops.replay.canary import STEP_SIZES, Canary
from redrive.ops.replay.options import ReplayOptions
from redrive.ops.replay.replay_records import ReplayRecordBuilder
from redrive.ops.replay.replayer import Replayer
from redrive.ops.replay.results import ReplayTotals, wait_for_results
from redrive.ops.replay.superseded import find_superseded
from redrive.ops.selection.filters import Selection
from redrive.ops.selection.stats import Kind, Stats, count_letter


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
        with open_spool() as spool:
            replayer = Replayer(context, self._snapshot, spool, options.rate, options.batch_size)
            self._select_and_spool(spool, replayer)
            spool.require_topics(context.cluster)
            has_reader = consent.confirm or consent.dry_run
            if outcome.selected and (options.skip_superseded or (options.check_superseded and has_reader)):
                self._check_superseded(spool, replayer)
            outcome.notes[:0] = self._repeats.warnings()
            if outcome.selected and outcome.superseded is None:
                outcome.notes.append("Replayed messages arrive after newer ones of the same key.")
            if not consent.given(outcome):
                return outcome
            follower = LadderFollower(context, self._builder.replayed_at) if options.wait else None
            self._send(spool, replayer, consent.note)
        if follower and outcome.done and not outcome.stopped:
            wait_for_results(context, self._snapshot, follower, self._reports, outcome)
        return outcome

    def _check_superseded(self, spool: Spool, replayer: Replayer) -> None:
        outcome = self._outcome
        try:
            superseded = find_superseded(self._context, spool)
        except Denied as error:
            if self._options.skip_superseded:
                raise
            outcome.notes.append(f"The source was not searched for newer records. {error}")
            return
        outcome.superseded = count = sum(map(len, superseded.values()))
        if not count:
            outcome.notes.append("None of them has a newer record of the same key in the source.")
            return
        if not self._options.skip_superseded:
            outcome.notes.append(
                f"{count:,} of them {'has' if count == 1 else 'have'} a newer record of the same key in the "
                "source, and would run after it. To leave those out, "
                "skip superseded letters (--skip-superseded)."
            )
            return
        outcome.held_back += count
        outcome.notes.append(f"{count:,} held back: the source has a newer record of the same key.")
        spool.remove(lambda topic, number, offset: offset in superseded.get((topic, number), ()))
        for ref, offsets in superseded.items():
            replayer.selected[ref] = array(
                "q", (each for each in replayer.selected[ref] if each not in offsets)
            )
            replayer.first_skipped[ref] = min(*offsets, replayer.first_skipped.get(ref, max(offsets)))
        outcome.preview, self._repeats = Stats(), Repeats(self._context, Action.REPLAY)
        for letter in self._snapshot.candidates(self._selection):
            if replayer.is_selected(letter.record):
                count_letter(outcome.preview, letter)
                self._repeats.add(letter.record, letter.status)

    def _send(self, spool: Spool, replayer: Replayer, note: str) -> None:
        context, options, outcome = self._context, self._options, self._outcome
        with context.ledger_writer(note, transformed=self._builder.transforms) as ledger:
            if options.canary is None:
                replayer.run(options.group, ledger, outcome)
            else:

                def send(step: int) -> None:
                    if replayer.has_unsent(step):
                        replayer.run(options.group, ledger, outcome, step)

                spool.assign_steps(STEP_SIZES, by_partition=context.config.ordering is Ordering.PARTITION)
                Canary(context, options.canary, self._builder.to.level or 1, self._reports, outcome).run(send)
        if not outcome.stopped:
            note_overlap(outcome)

    def _select_and_spool(self, spool: Spool, replayer: Replayer) -> None:
        """Spool a record for each dead letter to replay, and fill in the preview in `outcome`."""
        selection, outcome = self._selection, self._outcome
        held_back = Counter[str]()
        for letter in self._snapshot.candidates(selection):
            record, at_limit = letter.record, outcome.selected == selection.limit
            ref = record.topic, record.partition
            if not at_limit and selection.matches(letter):
                if (reason := self._builder.hold_back_reason(letter)) is None:
                    spool.add(
                        ref, letter.envelope.origin, self._builder.build(letter), Kind.of(letter).cause.id
                    )
                    count_letter(outcome.preview, letter)
                    self._repeats.add(record, letter.status)
                    replayer.selected[ref].append(record.offset)
                    continue
                held_back[reason] += 1
            if letter.status is Status.PENDING:
                replayer.first_skipped.setdefault(ref, record.offset)
            if at_limit:
                break
        else:
            replayer.read_whole_dlq = selection.ids is None
        outcome.held_back = held_back.total()
        outcome.notes += [f"{count:,} held back: {reason}." for reason, count in held_back.items()]
