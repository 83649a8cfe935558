"""Replays in growing steps, and stops when the first attempts of a step go badly."""

import time
from collections import Counter
from collections.abc import Callable

from redrive.core.stored.control import ControlAction
from redrive.core.stored.ledger import Result
from redrive.core.util.units import format_duration
from redrive.ops.base.context import OpsContext
from redrive.ops.changes.outcome import CanaryStep, Outcome
from redrive.ops.changes.spool import LAST_STEP
from redrive.ops.reading.directives import DirectiveReader
from redrive.ops.replay.options import CanaryOptions
from redrive.ops.replay.results import POLL_EVERY, ReplayTotals

STEP_SIZES = 10, 100, 1000
_SKIPS = {
    Result.DUPLICATE: "skipped as duplicates, because Redis has them marked as done",
    Result.SUPERSEDED: "skipped, because a newer message of their key had succeeded",
    Result.DEFERRED: "deferred by the handler",
}


class Canary:
    """One canary replay to the stages in `levels`. It fills in `steps` and `stopped` in the outcome."""

    def __init__(
        self,
        context: OpsContext,
        options: CanaryOptions,
        levels: list[int],
        reports: ReplayTotals,
        outcome: Outcome,
    ) -> None:
        self._context = context
        self._options = options
        self._levels = levels
        self._reports = reports
        self._outcome = outcome

    def run(self, send: Callable[[int], None]) -> None:
        """Call `send` with each step in turn, until one goes badly."""
        outcome = self._outcome
        for number in (*range(len(STEP_SIZES)), LAST_STEP):
            before = outcome.done
            send(number)
            if outcome.done == before:
                continue
            outcome.steps.append(step := CanaryStep(outcome.done - before))
            if problem := self._watch(step, is_last=number == LAST_STEP):
                left = outcome.selected - outcome.done
                rest = f"The other {left:,} stay pending." if left else "All had been sent by then."
                outcome.stopped = f"The canary stopped in step {len(outcome.steps)}: {problem} {rest}"
                return

    def _watch(self, step: CanaryStep, *, is_last: bool) -> str | None:
        """Wait for the step's first attempts. Return what is wrong with them, if anything."""
        reports, timeout = self._reports, self._options.timeout
        counts_before, errors_before = reports.counts.copy(), reports.errors.copy()
        deadline, seen = time.monotonic() + timeout, 0
        while True:
            reports.read()
            counts = reports.counts - counts_before
            step.passed, step.failed = counts[Result.PASSED], counts[Result.FAILED]
            step.skipped = sum(counts[result] for result in _SKIPS)
            ended = step.passed + step.failed + step.skipped
            # Once this many have failed, the rest cannot save the step, and a breaker may be holding them.
            if step.failed > self._options.max_failed * (max(step.sent, ended) - step.skipped):
                return self._too_many_failed(step, reports.errors - errors_before)
            if ended >= step.sent:
                return None if step.passed or step.failed else _no_real_call(counts)
            if is_last and ended > seen:  # The last step can have any size, so it may take any time.
                deadline, seen = time.monotonic() + timeout, ended
            if time.monotonic() > deadline:
                waiting = f"{step.sent - ended:,} of {step.sent:,} had no first attempt"
                return f"{waiting} within {format_duration(timeout)}. {self._why_unfinished()}"
            self._context.progress(f"Step {len(self._outcome.steps)}: first attempts", ended, step.sent)
            time.sleep(POLL_EVERY)

    def _too_many_failed(self, step: CanaryStep, errors: Counter[str]) -> str:
        share = f"{step.failed:,} of {step.passed + step.failed:,} calls failed"
        causes = "; ".join(f"{error} ({count:,})" for error, count in errors.most_common(3))
        return f"{share}, and at most {self._options.max_failed * 100:g}% may. Errors: {causes}."

    def _why_unfinished(self) -> str:
        if cause := next(filter(None, map(self._what_holds, self._levels)), None):
            return f"{cause} What was sent will run when it can."
        if self._reports.counts[Result.FAILED] or self._reports.counts[Result.DEFERRED]:
            return "They may wait behind older messages of their keys. `redrive retries list` shows that."
        return (
            "The service is behind, or cannot report: it may run an older release, or lack the Write ACL on "
            "the ledger. Look at `redrive status` and the service's log."
        )

    def _what_holds(self, level: int) -> str | None:
        context, stage = self._context, self._context.names.stages[level]
        if context.cluster.members(context.names.stage_group(level)) == 0:
            return f"No service is running the stage {stage}."
        holding = ControlAction.PAUSE, ControlAction.LIMIT
        for directive in reversed(DirectiveReader(context).read().live(time.time())):
            if directive.action in holding and directive.stage in (None, stage):
                return f"A directive is in force: {directive}."
        for report in context.read_statuses(level).values():
            for handler, cause in report.holds.items():
                return f"The handler {handler} is held on {stage} ({cause})."
        return None


def _no_real_call(counts: Counter[str]) -> str:
    skips = " and ".join(
        f"{counts[result]:,} were {text}" for result, text in _SKIPS.items() if counts[result]
    )
    return f"no call passed or failed, so nothing shows that the fix works. {skips}."
