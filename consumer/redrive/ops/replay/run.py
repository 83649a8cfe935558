"""Runs a replay: selects and spools dead letters, asks for consent, sends, and optionally waits."""

import sys
import time
from collections import Counter
from dataclasses import dataclass

from redrive.adapters.kafka.admin.cluster import OffsetRange
from redrive.config.section import config_error
from redrive.core.model.dead_letter import Status
from redrive.core.model.plan import Names
from redrive.core.util.units import parse_rate
from redrive.ops.context import OpsContext
from redrive.ops.dlq.selection import Selection
from redrive.ops.dlq.snapshot import DlqSnapshot
from redrive.ops.outcome import Consent, Outcome
from redrive.ops.replay.replay_records import ReplayRecordBuilder
from redrive.ops.replay.replayer import Replayer
from redrive.ops.replay.spool import Spool, open_spool
from redrive.ops.retries import waiting_retries


@dataclass(frozen=True)
class ReplayOptions:
    """How a replay sends its records. `rate` is in records per second, or `None` for no limit."""

    rate: float | None
    batch_size: int
    group: str
    wait: bool

    @classmethod
    def checked(
        cls, names: Names, rate: float | str | None, batch_size: int, group: str | None, wait: bool
    ) -> "ReplayOptions":
        """Build the options from the user's arguments, and raise `ConfigError` if one is invalid."""
        text = f"{rate}/s" if str(rate).replace(".", "").isdigit() else str(rate)
        try:
            per_second = None if rate is None else parse_rate(text)
        except ValueError as error:
            raise config_error("", "rate", str(error)) from None
        if batch_size < 1:
            raise config_error("", "batch-size", "must be at least 1.")
        if group in [names.stage_group(level) for level in range(len(names.stages))]:
            raise config_error("", "replay-group", f"{group} is the group of a stage. Choose another name.")
        return cls(per_second, min(batch_size, sys.maxsize), group or names.replay_group, wait)


def replay(
    context: OpsContext,
    selection: Selection,
    builder: ReplayRecordBuilder,
    options: ReplayOptions,
    consent: Consent,
) -> Outcome:
    """Replay the selected dead letters if consent is given.

    All records are built before the first is sent, so a failing filter or transform changes nothing.
    """
    snapshot, outcome = DlqSnapshot(context), Outcome()
    with open_spool() as spool:
        replayer = Replayer(context, snapshot, spool, options.rate, options.batch_size)
        _select_and_spool(snapshot, selection, builder, replayer, spool, outcome)
        spool.require_topics(context.cluster)
        if outcome.selected:
            outcome.notes.append("Replayed messages arrive after newer ones of the same key.")
        if consent.given(outcome):
            replayer.run(options.group, outcome)
    if options.wait and outcome.done:
        _wait_for_results(context, snapshot, builder.replayed_at, outcome)
    return outcome


def _select_and_spool(
    snapshot: DlqSnapshot,
    selection: Selection,
    builder: ReplayRecordBuilder,
    replayer: Replayer,
    spool: Spool,
    outcome: Outcome,
) -> None:
    """Spool a record for each dead letter to replay, and fill in the preview in `outcome`."""
    held_back = Counter[str]()
    for letter in snapshot.candidates(selection):
        ref = letter._record.topic, letter._record.partition
        at_limit = outcome.selected == selection.limit
        chosen = not at_limit and selection.matches(letter)
        if chosen and (reason := builder.hold_back_reason(letter)):
            held_back[reason] += 1
        elif chosen:
            outcome.preview._add(letter)
            replayer.selected[ref].append(letter._record.offset)
            spool.add(ref, letter._envelope.origin, builder.build(letter))
            continue
        if letter.status is Status.PENDING:
            replayer.first_skipped.setdefault(ref, letter._record.offset)
        if at_limit:
            break
    else:
        replayer.read_whole_dlq = selection.ids is None
    outcome.held_back = held_back.total()
    outcome.notes += [f"{count:,} held back: {reason}." for reason, count in held_back.items()]


def _wait_for_results(context: OpsContext, before: DlqSnapshot, replayed_at: int, outcome: Outcome) -> None:
    """Wait until no replayed record is left on the ladder, and count those that returned to the DLQ.

    The records of this replay are recognised by their `redrive-replayed-at` header.
    """
    quiet, levels = context.without_progress(), range(1, len(context.names.stages))
    while remaining := sum(
        retry._envelope.replayed_at == replayed_at for retry in waiting_retries(quiet, levels)
    ):
        context.progress("Waiting for the service", max(outcome.done - remaining, 0), outcome.done)
        time.sleep(1)
    after = DlqSnapshot(quiet)
    new = {
        ref: OffsetRange(before.offset_ranges.get(ref, offset_range[::-1])[1], offset_range.end)
        for ref, offset_range in after.offset_ranges.items()
    }
    letters = filter(None, map(after.letter, after.records(new)))
    outcome.came_back = sum(letter._envelope.replayed_at == replayed_at for letter in letters)
    outcome.succeeded = max(outcome.done - outcome.came_back, 0)
