"""Reads the operators' orders from a service's ledgers."""

from contextlib import suppress
from functools import cache

from redrive.core.stored.control import ControlOrders
from redrive.core.stored.ledger import NewerEntry
from redrive.ops.context import OpsContext


class OrderReader:
    """Like a running replica, it remembers what it has read. Repeated reads fetch only new entries."""

    def __init__(self, context: OpsContext) -> None:
        self._ledger = cache(context.ledger_reader)  # Creating the reader connects to Kafka.
        self._orders = ControlOrders()

    def read(self) -> ControlOrders:
        """Return all orders so far."""
        # An entry from a newer release says nothing about these orders, and must not prevent a pause.
        with suppress(NewerEntry):
            for _ in self._ledger().read(on_order=lambda order, _: self._orders.add(order)):
                pass
        return self._orders
