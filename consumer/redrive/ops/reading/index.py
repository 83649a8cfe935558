"""Indexes all dead letters in memory, so that the console can group, chart and page them quickly."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from redrive.adapters.kafka.consume.scan import fetch_records
from redrive.core.classify.fingerprint import Cause
from redrive.core.model.dead_letter import FailedRecord, Status
from redrive.core.util.units import to_datetime
from redrive.ops.base.context import OpsContext, ProgressCallback
from redrive.ops.reading.list_entries import ListEntry, list_entries
from redrive.ops.reading.live_counts import LiveCounts, Row
from redrive.ops.reading.search_cache import Matches, Search
from redrive.ops.selection.filters import Selection, parse_id
from redrive.ops.selection.stats import CauseStats

_BUCKET_COUNT = 48
_BUCKET_WIDTHS = [5, 60, 300, 1800, 3600, 6 * 3600, 86_400]


@dataclass(frozen=True)
class TimeBucket:
    """One bar of the timeline. `settled` counts the dead letters that are replayed or discarded."""

    start: datetime
    pending: int
    settled: int

    @property
    def total(self) -> int:
        return self.pending + self.settled


class DlqIndex:
    """An index of the dead letters at one moment, newest first. It holds no payloads."""

    def __init__(self, context: OpsContext, live_counts: LiveCounts) -> None:
        assert live_counts.snapshot is not None
        self._context = context
        self._snapshot = live_counts.snapshot
        self._rows = live_counts.rows()
        self.statuses = Counter(map(attrgetter("status"), self._rows))
        self._kinds = live_counts.kinds
        self.patterns = dict(kind.cause for kind in live_counts.kinds)
        self.handlers = sorted({kind.handler for kind in live_counts.kinds})
        self.causes = self._causes(live_counts)
        pending = Status.PENDING
        self._counts_by_time = Counter(
            (row.failed_at // 5000 * 5, row.status is pending) for row in self._rows
        )

    def timeline(self, now: float) -> tuple[int, list[TimeBucket]]:
        """Return a bucket width in seconds, and the timeline's buckets up to `now`.

        The width is the smallest with which the timeline includes the oldest dead letter, but at most a
        day.
        """
        oldest_age = now - self._rows[-1].failed_at / 1000 if self._rows else 0
        width = next(
            (each for each in _BUCKET_WIDTHS if each * (_BUCKET_COUNT - 1) >= oldest_age), _BUCKET_WIDTHS[-1]
        )
        last, counts = int(now // width), Counter[tuple[int, bool]]()
        for (second, pending), count in self._counts_by_time.items():
            counts[min(second // width, last), pending] += count
        numbers = range(last - _BUCKET_COUNT + 1, last + 1)
        return width, [
            TimeBucket(to_datetime(n * width * 1000), counts[n, True], counts[n, False]) for n in numbers
        ]

    def select(self, selection: Selection, only: Matches | None) -> list[Row]:
        """Return the rows that match the selection, newest first.

        The index cannot evaluate filters on a dead letter's content. Pass the result of `search` as `only`.
        """
        kinds, statuses = list(map(selection.matches_kind, self._kinds)), selection.statuses
        rows = [row for row in self._rows if kinds[row.kind] and row.status in statuses]
        if selection.has_times:
            rows = [row for row in rows if selection.since <= row.failed_at < selection.until]
        return rows if only is None else [row for row in rows if row.offset in only[row.ref]]

    def search(self, search: Search, progress: ProgressCallback) -> Matches:
        """Return the offsets of the indexed dead letters that a search by content finds."""
        context, snapshot = self._context.with_progress(progress), self._snapshot
        return search.run(context, snapshot.topics, snapshot.offset_ranges, snapshot.letter)

    def entries(self, rows: Sequence[Row]) -> list[ListEntry[FailedRecord]]:
        """Fetch the dead letters of these rows for a list. Those that have been deleted are left out."""
        context, wanted = self._context, [(*row.ref, row.offset) for row in rows]
        with closing(fetch_records(context.cluster.clients, context.names.group, wanted)) as records:
            letters = filter(None, map(self._snapshot.letter, records))
            found = {parse_id(entry.letter.id): entry for entry in list_entries(context, letters)}
        return [found[id] for id in wanted if id in found]

    def _causes(self, live_counts: LiveCounts) -> list[CauseStats]:
        times: dict[str, list[int]] = {id: [] for id in self.patterns}
        by_kind, pending = [times[kind.cause.id] for kind in self._kinds], Status.PENDING
        for row in self._rows:
            if row.status is pending:
                by_kind[row.kind].append(row.failed_at)
        causes = [
            CauseStats(
                id,
                self.patterns[id],
                live_counts.samples[Cause(id, self.patterns[id])],
                to_datetime(at[-1]),
                to_datetime(at[0]),
                len(at),
            )
            for id, at in times.items()
            if at
        ]
        return sorted(causes, key=lambda each: -each.count)
