"""Follows replayed records until the service has dealt with them."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from redrive.adapters.kafka.admin.cluster import OffsetRange
from redrive.adapters.kafka.ledger import LedgerReader
from redrive.core.model.plan import ledger_of
from redrive.core.stored.ledger import NewerEntry, ReplayCounts, Result
from redrive.ops.base.context import OpsContext
from redrive.ops.changes.outcome import Outcome
from redrive.ops.reading.retry_index import LadderFollower
from redrive.ops.reading.snapshot import DlqSnapshot

POLL_EVERY = 0.3
# Replicas report more often than they commit, so a report that is this late will not come.
_REPORT_GRACE = 5.0
_FIRST_ATTEMPTS = Result.PASSED, Result.FAILED, Result.DUPLICATE, Result.SUPERSEDED, Result.DEFERRED


class ReplayTotals:
    """Adds up what the replicas have reported about one replay."""

    def __init__(self, context: OpsContext, replay_id: str) -> None:
        self.counts = Counter[str]()
        self.errors = Counter[str]()
        self._id = replay_id
        # Replicas write to the service's own ledgers, even if the dead letters came from another topic.
        self._ledger = LedgerReader(
            context.cluster, context.names.group, map(ledger_of, context.names.dlqs())
        )

    @property
    def first_attempts(self) -> int:
        """How many messages have had their first attempt, or were skipped."""
        return sum(self.counts[result] for result in _FIRST_ATTEMPTS)

    def read(self) -> None:
        """Add the reports that have been written since the last call."""
        with suppress(NewerEntry):
            for report in self._ledger.read_kind(ReplayCounts):
                if report.replay == self._id:
                    self.counts.update(report.counts)
                    self.errors.update(report.errors)


def wait_for_results(
    context: OpsContext,
    before: DlqSnapshot,
    follower: LadderFollower,
    reports: ReplayTotals,
    outcome: Outcome,
) -> None:
    """Wait until no replayed record is left on the ladder, and count what became of them.

    Progress is reported throughout, so that the callback can end the wait by raising an exception.
    """
    remaining = outcome.done

    def report(*_ignored: object) -> None:
        context.progress("Waiting for the service", max(outcome.done - remaining, 0), outcome.done)

    while remaining := follower.remaining(report):
        _pause(1, report)
    after = DlqSnapshot(context.with_progress(report))
    new = {
        ref: OffsetRange(before.offset_ranges.get(ref, offset_range[::-1])[1], offset_range.end)
        for ref, offset_range in after.offset_ranges.items()
    }
    came_back = sum(letter.envelope.replayed_at == follower.replayed_at for letter in after.letters(new))
    _read_last_reports(reports, outcome.done, came_back, report)
    counts = reports.counts
    not_run = counts[Result.DUPLICATE] + counts[Result.SUPERSEDED] + counts[Result.DROPPED]
    outcome.came_back, outcome.succeeded = came_back, max(outcome.done - came_back - not_run, 0)
    outcome.duplicates = counts[Result.DUPLICATE] if reports.first_attempts else None
    unreported = max(outcome.done - reports.first_attempts, 0)
    notes = {
        "did not run, because a newer message of their key had succeeded": counts[Result.SUPERSEDED],
        "failed, and a DLQ rule dropped them": counts[Result.DROPPED],
        "succeeded only in a fallback": counts[Result.FALLBACK],
        "were not reported on by the service, so duplicates among them count as succeeded": unreported,
    }
    outcome.notes += [f"{count:,} {text}." for text, count in notes.items() if count]


def _read_last_reports(reports: ReplayTotals, sent: int, came_back: int, report: Callable[[], None]) -> None:
    deadline = time.monotonic() + _REPORT_GRACE
    reports.read()
    while reports.first_attempts < sent and time.monotonic() < deadline:
        _pause(POLL_EVERY, report)
        reports.read()
    if reports.counts[Result.FAILED] > came_back:
        _pause(1, report)  # A report of a drop or a fallback may still be on its way.
        reports.read()


def _pause(seconds: float, report: Callable[[], None]) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        report()
        time.sleep(min(left, POLL_EVERY))
