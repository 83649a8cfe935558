"""Stores an operator's directive, waits until the replicas confirm it, and describes its effect."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from redrive.adapters.kafka.admin.topics import create_missing, require_present, topic_specs
from redrive.adapters.kafka.author import author, command_id
from redrive.config.plan import plan_of
from redrive.core.model.errors import RedriveError
from redrive.core.stored.control import ControlAction, Directive
from redrive.core.util.text import format_count
from redrive.core.util.units import format_duration, format_rate
from redrive.ops.base.context import OpsContext
from redrive.ops.reading.directives import DirectiveReader

_TIMEOUT = 15.0
_POLL = 0.2
_MAX_NAMED = 20


class StoredDirective:
    """A directive that is in the ledgers. Creating it writes the directive, or raises `RedriveError`."""

    def __init__(self, context: OpsContext, directive: Directive) -> None:
        earlier = DirectiveReader(context).read()
        self._policies = plan_of(context.config).policies
        self._in_force_before = earlier.live(time.time())
        # A running replica may remember directives from a ledger that has been deleted. Numbering from
        # the time puts the new directive above those too.
        self.directive = replace(
            directive, by=author(), id=command_id(), sequence=max(earlier.sequence + 1, directive.at)
        )
        _write(context, self.directive)

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each setting that makes the directive do less, or more, than it seems to."""
        for policy in self._policies:
            if self.directive.handler not in (None, policy.name):
                continue
            if self.directive.action is ControlAction.PAUSE and policy.ladder.window is not None:
                window = format_duration(policy.ladder.window)
                yield (
                    f"The retry_window of {policy.name} goes on during the pause. A message that first "
                    f"failed over {window} ago gets only one more attempt afterwards."
                )
            if self.directive.rate and policy.rate_limit and policy.rate_limit < self.directive.rate:
                yield f"The rate_limit of {policy.name} is lower, and still applies."

    def total_rate(self, replicas: int) -> float | None:
        """Return what a limit allows each second in the whole service, or `None` if there is no limit."""
        return self.directive.rate and self.directive.rate * self._handlers * replicas

    def effects(self, replicas: int) -> Iterator[str]:
        """Yield sentences on the confirming `replicas`, the total rate and the earlier directives."""
        if replicas:
            yield f"Confirmed by {format_count(replicas, 'replica')}."
        else:
            yield "No replica is running. Each will obey the directive when it starts."
        if total := self.total_rate(replicas):
            each = f" and each of {self._handlers} handlers" if self._handlers > 1 else ""
            yield f"The limit is for each process{each}, so the total is {format_rate(total)}."
        for other in self._in_force_before:
            yield f"{'It replaces' if self.directive.replaces(other) else 'Also in force'}: {other}"

    @property
    def _handlers(self) -> int:
        return 1 if self.directive.handler else len(self._policies)


def _write(context: OpsContext, directive: Directive) -> None:
    ledgers = [spec for spec in topic_specs(context.cluster, context.config) if spec.is_ledger]
    if not context.config.create_topics:
        require_present(ledgers)
    create_missing(context.cluster, ledgers)
    with context.sender() as sender:
        for ledger in ledgers:
            sender.send(ledger.name, directive.group.encode(), directive.encode())
        sender.flush()


def await_confirmation(context: OpsContext, directive: Directive) -> int:
    """Return the number of replicas that own partitions in the directive's scope, once all have confirmed.

    Raises RedriveError, which names the members that have not confirmed in time.
    """
    levels = [level for level, stage in enumerate(context.names.stages) if directive.stage in (None, stage)]
    deadline = time.monotonic() + _TIMEOUT
    while True:
        found = [_confirmations(context, level, directive.sequence) for level in levels]
        if not (missing := [name for _, names in found for name in names]):
            return len(set[str]().union(*(replicas for replicas, _ in found)))
        if time.monotonic() > deadline:
            more = [f"and {len(missing) - _MAX_NAMED} more"] if len(missing) > _MAX_NAMED else []
            members = "\n  ".join([*missing[:_MAX_NAMED], *more])
            raise RedriveError(
                f"The directive is stored, but these have not confirmed it:\n  {members}"
                "\nThey may have stopped, run an older release, or lack the ACL to read the ledger. "
                "Look at their logs, and stop any that must not make calls."
            )
        time.sleep(_POLL)


def _confirmations(context: OpsContext, level: int, sequence: int) -> tuple[set[str], list[str]]:
    """Return the replicas that have confirmed on one stage, and a line for each member that has not."""
    stage = context.names.stages[level]
    members = context.cluster.describe_members(context.names.stage_group(level))
    reports = context.read_statuses(level)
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
