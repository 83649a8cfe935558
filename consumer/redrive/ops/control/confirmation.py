"""Waits until the running replicas report, in their commits, that they obey a directive."""

import time

from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import MAIN, Ordering
from redrive.core.stored.control import Directive
from redrive.ops.base.context import OpsContext

_TIMEOUT = 15.0
_POLL = 0.2
_MAX_NAMED = 20


def await_confirmation(context: OpsContext, directive: Directive) -> int:
    """Return the number of replicas that own partitions in the directive's scope, once all have confirmed.

    Raises RedriveError, which names the members that have not confirmed in time.
    """
    levels = [level for level, stage in enumerate(context.names.stages) if directive.stage in (None, stage)]
    if context.config.ordering is Ordering.STRICT and MAIN not in levels:
        levels.append(MAIN)  # A level's retries run in place, in the process that owns the source partition.
    deadline = time.monotonic() + _TIMEOUT
    while True:
        found = [_confirmations(context, level, directive.sequence) for level in levels]
        if not (missing := [name for _, names in found for name in names]):
            return len(set[str]().union(*(replicas for replicas, _ in found)))
        if time.monotonic() > deadline:
            more = [f"and {len(missing) - _MAX_NAMED} more"] if len(missing) > _MAX_NAMED else []
            raise RedriveError(
                "\n  ".join(
                    [
                        "The directive is stored, but these have not confirmed it:",
                        *missing[:_MAX_NAMED],
                        *more,
                    ]
                )
                + "\nThey may have stopped, run an older release, or lack the ACL to read the ledger. "
                "Look at their logs, and stop any that must not make calls."
            )
        time.sleep(_POLL)


def _confirmations(context: OpsContext, level: int, sequence: int) -> tuple[set[str], list[str]]:
    """Return the replicas that have confirmed on one stage, and a line for each member that has not."""
    stage = context.names.stages[level]
    members = context.cluster.describe_members(context.names.stage_group(level))
    reports = {ref: report for ref, (report, _) in context.read_statuses(level).items()}
    confirmed = {ref: report.replica for ref, report in reports.items() if report.directive >= sequence}
    if members is None:
        missing = sorted(reports.keys() - confirmed.keys())
        return set(confirmed.values()), [
            f"{stage}: the owner of {topic}:{number}" for topic, number in missing
        ]
    # A member without partitions makes no calls, and has nothing to report on.
    lines = [
        f"{stage}: {member.name}"
        for member in members
        if member.partitions is None or (member.partitions and not member.partitions & confirmed.keys())
    ]
    return set(confirmed.values()) if members else set(), lines
