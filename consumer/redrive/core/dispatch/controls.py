"""Keeps the handlers' admissions in line with operators' orders, as these arrive and expire."""

import math

from redrive.core.dispatch.admission import Admission
from redrive.core.model.observer import Observer
from redrive.core.stored.control import ControlAction, ControlOrder, ControlOrders, deciding_order


class Controls:
    """Fallbacks are not among the `admissions`. They complete an attempt that has already been made."""

    def __init__(self, admissions: list[Admission], stages: tuple[str, ...], observer: Observer) -> None:
        self._admissions = admissions
        self._stages = stages
        self._observer = observer
        self._orders = ControlOrders()
        self._live: list[ControlOrder] = []
        self.sequence = 0
        """The highest sequence number among the orders that `apply` has applied."""
        self.next_change = math.inf
        """When to call `apply`."""

    def add(self, order: ControlOrder) -> None:
        """Take in an order from a ledger."""
        self._orders.add(order)
        self.next_change = -math.inf

    def apply(self, now: float) -> None:
        """Give each admission the orders that are in force for it now."""
        before, self._live = self._live, self._orders.live(now)
        self.sequence = self._orders.sequence
        # The extra millisecond makes sure that the order has expired by then, despite rounding.
        self.next_change = min(
            ((each.until + 1) / 1000 for each in self._live if each.until), default=math.inf
        )
        for admission in self._admissions:
            admission.obey(
                paused=set(self._by_level(ControlAction.PAUSE, admission)),
                bypassed=set(self._by_level(ControlAction.BYPASS, admission)),
                limits=self._by_level(ControlAction.LIMIT, admission),
            )
        for order in (*before, *self._live):
            if (order in before) != (is_in_force := order in self._live):
                self._observer.order_changed(str(order), is_in_force)

    def _by_level(self, subject: ControlAction, admission: Admission) -> dict[int, ControlOrder]:
        names = admission.policy.name, *admission.policy.aliases
        found = {
            level: deciding_order(self._live, subject, names, each) for level, each in enumerate(self._stages)
        }
        return {level: order for level, order in found.items() if order}
