"""Chooses the dead letters that a replay sends, and says why it holds back the others."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from redrive.adapters.kafka.admin.cluster import PartitionRef
from redrive.adapters.kafka.errors import Denied
from redrive.core.model.dead_letter import FailedRecord, Status
from redrive.ops.base.context import OpsContext
from redrive.ops.changes.outcome import Outcome
from redrive.ops.changes.spool import Position
from redrive.ops.reading.snapshot import DlqSnapshot
from redrive.ops.replay.key_order import Choice, KeyOrder, Verdict
from redrive.ops.replay.options import ReplayOptions
from redrive.ops.replay.replay_records import ReplayRecordBuilder
from redrive.ops.replay.superseded import SourceSearch, read_unfinished
from redrive.ops.selection.filters import Selection

_SEND_ANYWAY = "To send such dead letters anyway, do not check for newer messages (--no-check-superseded)."
_REASONS = {
    Verdict.SUPERSEDED: "the service has gone on to a newer message of the same key",
    Verdict.UNKNOWN: "their records cannot be read from the source, so the service may have gone on to "
    "a newer message of the same key",
    Verdict.BEHIND: "an older message of the same key is not finished. With dlq.hold_key or --to-level, "
    "a key's dead letters go one at a time, oldest first, so replay again when it is",
}


class Chooser:
    """Chooses for one replay. It counts and explains in `outcome` what it holds back."""

    def __init__(
        self,
        context: OpsContext,
        snapshot: DlqSnapshot,
        builder: ReplayRecordBuilder,
        options: ReplayOptions,
        order: KeyOrder,
        outcome: Outcome,
    ) -> None:
        self._context = context
        self._snapshot = snapshot
        self._builder = builder
        self._options = options
        self._order = order
        self._outcome = outcome
        self._held_back = Counter[str]()
        self._search: SourceSearch | None = None
        self._pending = defaultdict[PartitionRef, "array[int]"](lambda: array("q"))
        self._marked = Counter[PartitionRef]()  # how many at the start of `_pending` have been marked since
        self._read_whole_dlq = False

    def chosen(self, selection: Selection, *, has_preview: bool) -> Iterator[tuple[FailedRecord, Choice]]:
        """Yield the dead letters to send. Those that depend on others of their key are read a second time."""
        options, order, is_strict = self._options, self._order, self._builder.is_strict
        checks = options.skip_superseded or (options.check_superseded and (is_strict or has_preview))
        # Under strict order the limit is applied last, so that held-back letters do not use it up.
        limit = selection.limit if is_strict else None
        for letter in self._matching(selection, None if is_strict else selection.limit):
            if limit is not None or (letter.record.key is not None and (is_strict or checks)):
                order.add_selected(letter, self._builder.handler(letter) or letter.handler)
            else:
                yield letter, Choice(0, None)
        refused = self._read_keys(checks=checks)
        held_back = order.choose(refused, one_at_a_time=self._builder.one_at_a_time, limit=limit)
        self._explain(held_back)
        for record in self._snapshot.records(
            self._snapshot.candidate_ranges(selection) if order.count else {}
        ):
            if (choice := order.choice(record)) and (found := self._snapshot.letter(record)):
                yield found, choice

    def superseded_since(self) -> Iterable[Position]:
        """Return chosen dead letters that the service has gone past since they were chosen."""
        return self._search.superseded_since() if self._search else ()

    def first_pending(self, ref: PartitionRef) -> int:
        """Return the offset of the first dead letter in a partition of the DLQ that may still be pending."""
        snapshot, offsets = self._snapshot, self._pending[ref]
        if not self._read_whole_dlq:
            return snapshot.marks[ref].first_pending
        while (index := self._marked[ref]) < len(offsets):
            if not snapshot.marked_later(ref, offsets[index]):
                return offsets[index]
            self._marked[ref] += 1
        return snapshot.offset_ranges[ref].end

    def _matching(self, selection: Selection, limit: int | None) -> Iterator[FailedRecord]:
        """Yield the selected dead letters that can be built. Also take note of all pending ones."""
        snapshot, builder, count = self._snapshot, self._builder, 0
        ranges = snapshot.candidate_ranges(selection)
        for letter in snapshot.letters(ranges):
            if count == limit:
                break
            if letter.status is Status.PENDING:
                self._pending[letter.record.topic, letter.record.partition].append(letter.record.offset)
                self._add_pending(letter)
            if selection.matches(letter):
                if reason := builder.hold_back_reason(letter):
                    self._held_back[reason] += 1
                else:
                    count += 1
                    yield letter
        else:
            self._read_whole_dlq = selection.ids is None
        if builder.is_strict and self._order.origins:
            unread = {
                ref: each
                for ref, each in snapshot.pending_ranges().items()
                if ref not in ranges or ranges[ref].first > each.first or ranges[ref].end < each.end
            }
            for letter in snapshot.letters(unread):
                if letter.status is Status.PENDING:
                    self._add_pending(letter)

    def _add_pending(self, letter: FailedRecord) -> None:
        if self._builder.is_strict and letter.record.key is not None:
            self._order.add_pending(letter, self._builder.handler(letter) or letter.handler)

    def _read_keys(self, *, checks: bool) -> set[Verdict]:
        """Read what has become of the keys, and return the verdicts that hold a dead letter back."""
        context, order, builder, outcome = self._context, self._order, self._builder, self._outcome
        skips, search, starts = self._options.skip_superseded, None, {}
        try:
            if checks and order.origins:
                search = SourceSearch(context, order)
                starts = search.read_commits() if builder.is_strict and not skips else {}
        except Denied as error:
            search, checks = None, self._denied(error)
        if builder.is_strict and order.origins and not builder.to.topic:
            read_unfinished(context, order, levels=builder.one_at_a_time)
        try:
            if search and starts:
                search.find_reached(starts)
                # A key that is held cannot go on.
                self._search = None if context.config.dlq.hold_key else search
            elif search:
                search.find_any_newer()
        except Denied as error:
            checks = self._denied(error)
        if checks:
            outcome.superseded = sum(1 for _ in order.superseded())
        if builder.is_strict and self._options.check_superseded:
            return {Verdict.SUPERSEDED, Verdict.UNKNOWN}
        return {Verdict.SUPERSEDED} if skips else set()

    def _denied(self, error: Denied) -> bool:
        if self._options.skip_superseded:
            raise error
        self._outcome.notes.append(f"The source was not searched for newer records. {error}")
        return False

    def _explain(self, held_back: Counter[Verdict]) -> None:
        outcome, skips, reasons = self._outcome, self._options.skip_superseded, dict(_REASONS)
        if skips:
            reasons[Verdict.SUPERSEDED] = "the source has a newer record of the same key"
        self._held_back.update({reasons[verdict]: count for verdict, count in held_back.items()})
        outcome.held_back = self._held_back.total()
        outcome.notes[:0] = [f"{count:,} held back: {reason}." for reason, count in self._held_back.items()]
        if not skips:
            outcome.maybe_superseded = held_back[Verdict.SUPERSEDED] + held_back[Verdict.UNKNOWN]
        if outcome.maybe_superseded:
            outcome.notes.append(_SEND_ANYWAY)
        elif (count := outcome.superseded) and not skips:
            outcome.notes.append(
                f"{count:,} of them {'has' if count == 1 else 'have'} a newer record of the same key in the "
                "source, and would run after it. To leave those out, "
                "skip superseded letters (--skip-superseded)."
            )
        if held_back[Verdict.SUPERSEDED] and not skips and (note := self._order.held_key_note()):
            outcome.notes.append(note)
