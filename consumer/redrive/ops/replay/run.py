"""A replay: choose and spool the dead letters, ask, send them, and perhaps wait for what becomes of them."""

import time
from collections import Counter
from dataclasses import dataclass

from redrive.adapters.kafka.admin.cluster import Span
from redrive.config.section import mistake
from redrive.core.model.dead_letter import Status
from redrive.core.model.plan import Names
from redrive.core.util.units import parse_rate
from redrive.ops.context import Site
from redrive.ops.dlq.selection import Selection
from redrive.ops.dlq.snapshot import Shelf
from redrive.ops.outcome import Consent, Outcome
from redrive.ops.replay.replay_records import Packer
from redrive.ops.replay.replayer import Replayer
from redrive.ops.replay.spool import Spool, spooling
from redrive.ops.retries import waiting


@dataclass(frozen=True)
class ReplayOptions:
    rate: float | None
    batch_size: int
    group: str
    wait: bool

    @classmethod
    def checked(
        cls, names: Names, rate: float | str | None, batch_size: int, group: str | None, wait: bool
    ) -> "ReplayOptions":
        text = f"{rate}/s" if str(rate).replace(".", "").isdigit() else str(rate)
        try:
            per_second = None if rate is None else parse_rate(text)
        except ValueError as error:
            raise mistake("", "rate", str(error)) from None
        if batch_size < 1:
            raise mistake("", "batch-size", "must be at least 1.")
        if group in [names.stage_group(level) for level in range(len(names.stages))]:
            raise mistake("", "replay-group", f"{group} is the group of a stage. Choose another name.")
        return cls(per_second, batch_size, group or names.replay_group, wait)


def replay(
    site: Site, selection: Selection, packer: Packer, options: ReplayOptions, consent: Consent
) -> Outcome:
    shelf, outcome = Shelf(site), Outcome()
    with spooling() as spool:
        replayer = Replayer(site, shelf, spool, options.rate, options.batch_size)
        _choose(shelf, selection, packer, replayer, spool, outcome)
        spool.require_topics(site.cluster)
        if outcome.selected:
            outcome.notes.append("Replayed messages arrive after newer ones of the same key.")
        if consent.given(outcome):
            replayer.run(options.group, outcome)
    if options.wait and outcome.done:
        _wait(site, shelf, packer.replayed_at, outcome)
    return outcome


def _choose(
    shelf: Shelf, selection: Selection, packer: Packer, replayer: Replayer, spool: Spool, outcome: Outcome
) -> None:
    obstacles = Counter[str]()
    for letter in shelf.candidates(selection):
        place = letter._record.topic, letter._record.partition
        full = outcome.selected == selection.limit
        chosen = not full and selection.holds(letter)
        if chosen and (obstacle := packer.obstacle(letter)):
            obstacles[obstacle] += 1
        elif chosen:
            outcome.preview._add(letter)
            replayer.work[place].add(letter)
            spool.add(place, letter._envelope.origin, packer.pack(letter))
            continue
        if letter.status is Status.PENDING:
            replayer.passed_over.setdefault(place, letter._record.offset)
        if full:
            break
    else:
        replayer.read_all = selection.ids is None
    outcome.held_back = obstacles.total()
    outcome.notes += [f"{count:,} held back: {why}." for why, count in obstacles.items()]


def _wait(site: Site, before: Shelf, replayed_at: int, outcome: Outcome) -> None:
    """The replay's records are known by their `redrive-replayed-at`."""
    quiet, levels = site.quietly(), range(1, len(site.names.stages))
    while left := sum(retry._envelope.replayed_at == replayed_at for retry in waiting(quiet, levels)):
        site.progress("Waiting for the service", max(outcome.done - left, 0), outcome.done)
        time.sleep(1)
    after = Shelf(quiet)
    new = {
        place: Span(before.spans.get(place, span[::-1])[1], span.end) for place, span in after.spans.items()
    }
    letters = filter(None, map(after.letter, after.records(new)))
    outcome.came_back = sum(letter._envelope.replayed_at == replayed_at for letter in letters)
    outcome.succeeded = max(outcome.done - outcome.came_back, 0)
