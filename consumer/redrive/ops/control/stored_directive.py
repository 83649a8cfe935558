"""Stores an operator's directive, and describes its effect for the command line and the console."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from redrive.adapters.kafka.admin.topics import create_missing, require_present, topic_specs
from redrive.adapters.kafka.author import author, command_id
from redrive.config.plan import plan_of
from redrive.core.stored.control import ControlAction, Directive
from redrive.core.util.units import format_duration, format_rate
from redrive.ops.base.context import OpsContext
from redrive.ops.reading.directives import DirectiveReader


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
            yield f"Confirmed by {replicas:,} replica{'s' * (replicas != 1)}."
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
