"""Reads the operators' directives from a service's ledgers."""

from contextlib import suppress
from functools import cache

from redrive.core.stored.control import Directive, Directives
from redrive.core.stored.ledger import NewerEntry
from redrive.ops.base.context import OpsContext


class DirectiveReader:
    """Like a running replica, it remembers what it has read. Repeated reads fetch only new entries."""

    def __init__(self, context: OpsContext) -> None:
        self._ledger = cache(context.ledger_reader)  # Creating the reader connects to Kafka.
        self._directives = Directives()

    def read(self) -> Directives:
        """Return all directives so far."""
        # An entry from a newer release says nothing about these directives, and must not prevent a pause.
        with suppress(NewerEntry):
            for directive in self._ledger().read_kind(Directive):
                self._directives.add(directive)
        return self._directives
