"""Reads from Kafka what `KeyOrder` needs to know: the unfinished copies, `main`'s commits and the source."""

import time
from collections.abc import Iterable
from contextlib import closing, suppress

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef
from redrive.adapters.kafka.consume.backlog import unfinished
from redrive.adapters.kafka.consume.starts import Start, find_starts
from redrive.adapters.kafka.errors import Denied
from redrive.core.model.plan import MAIN
from redrive.ops.base.context import OpsContext, refs_of
from redrive.ops.changes.spool import Position, open_database
from redrive.ops.reading.snapshot import DlqSnapshot
from redrive.ops.replay.key_order import KeyOrder
from redrive.ops.selection.filters import Selection

_STEP = "Looking for newer records of the same keys (`redrive dlq replay --no-check-superseded` skips this)"
# A running service commits what it has finished within this many seconds.
_COMMIT_DELAY = 2.0


def read_unfinished(context: OpsContext, order: KeyOrder, *, levels: bool) -> None:
    """Add the copies in the waiting topic, and with `levels` those on the levels, which they go to next."""
    names = context.names
    for level in (names.waiting, *range(1, names.waiting if levels else 0)) if names.waiting else ():
        topics = context.stage_topics(level).values()
        with closing(unfinished(context.cluster, names.stage_group(level), topics)) as found:
            for block in context.track_progress(f"Reading {names.stages[level]}", found, 0):
                order.add_unfinished(block, level)


class SourceSearch:
    """Searches the partitions from which the selected dead letters came."""

    def __init__(self, context: OpsContext, order: KeyOrder) -> None:
        self._context = context
        self._order = order
        topics = context.cluster.topics(topic for topic, _ in order.origins if topic in context.names.sources)
        refs = [ref for ref in refs_of(topics) if ref in order.origins]
        self._ranges = context.cluster.offset_ranges(refs, committed=True)
        self._searched_to = {ref: order.origins[ref][0] for ref in refs}
        self._next_search = 0.0

    def find_any_newer(self) -> None:
        """Let every newer record of a key supersede its dead letters."""
        ranges = {
            ref: OffsetRange(max(first, self._searched_to[ref]), end)
            for ref, (first, end) in self._ranges.items()
        }
        self._order.read_source(self._context.scan(_STEP, ranges), None)

    def read_commits(self) -> dict[PartitionRef, Start]:
        """Return how far `main` has come, after giving it the time to commit what it has just finished.

        Read this before the unfinished copies. A record that `main` has moved is then seen as a copy.
        """
        context, deadline = self._context, time.monotonic() + _COMMIT_DELAY
        while time.monotonic() < deadline:
            commits = context.cluster.commits(context.names.stage_group(MAIN), self._ranges)
            if all(commits.get(ref, (first,))[0] >= end for ref, (first, end) in self._ranges.items()):
                break
            time.sleep(0.1)
        return self._starts()

    def superseded_since(self) -> Iterable[Position]:
        """Go on with the search, every few seconds. The service works on during a question or a replay."""
        if time.monotonic() < self._next_search:
            return ()
        self.find_reached(self._starts(), is_quiet=True)
        self._next_search = time.monotonic() + _COMMIT_DELAY
        return self._order.superseded(only_chosen=True)

    def _starts(self) -> dict[PartitionRef, Start]:
        return find_starts(
            self._context.cluster, self._context.names.stage_group(MAIN), self._ranges, self._context.names
        )

    def find_reached(self, starts: dict[PartitionRef, Start], *, is_quiet: bool = False) -> None:
        """Let the newer records that the service has gone on to supersede the dead letters."""
        context, ranges = self._context.with_progress(None) if is_quiet else self._context, {}
        for ref, start in starts.items():
            checkpoint, (first, end) = start.checkpoint, start.offset_range
            handled = (each[-1][1] for each in checkpoint.handled.values())
            last = max(checkpoint.offset, checkpoint.end, self._order.origins[ref][1] + 1, *handled)
            ranges[ref] = OffsetRange(
                max(min(self._searched_to[ref], checkpoint.offset), first), min(last, end)
            )
            self._searched_to[ref] = checkpoint.offset
        checkpoints = {ref: start.checkpoint for ref, start in starts.items()}
        self._order.read_source(context.scan(_STEP, ranges), checkpoints)


def held_key_note(context: OpsContext) -> str | None:
    """Under `dlq.hold_key`, name the pending dead letters that are superseded, as a replay would."""
    if not context.config.dlq.hold_key or not context.cluster.topics(context.dlqs):
        return None
    snapshot = DlqSnapshot(context)
    with open_database() as database:
        order = KeyOrder(context, database)
        for letter in snapshot.selected(Selection(context, {})):
            order.add_pending(letter, letter.handler)
            order.add_selected(letter, context.handlers.get(letter.handler, letter.handler))
        # A person who may not read the source can still see the rest of the status.
        with suppress(Denied):
            search = SourceSearch(context, order)
            if starts := search.read_commits():
                read_unfinished(context, order, levels=False)
                search.find_reached(starts)
        return order.held_key_note()
