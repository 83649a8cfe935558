"""Tells the breakers whether there are untried messages to protect, here or in another process."""

import math
from collections.abc import Sequence

from redrive.core.model.snapshot import HoldCause
from redrive.core.stored.partition_status import PartitionStatus

QUIET_AFTER = 120.0
"""A service is idle when it has had no untried message for this many seconds."""

# Up to this many messages in the waiting topic may be someone's trial with bad records, and not an outage.
_FEW = 20
# If `main` has not probed for this long, it has no records to probe with, or has crashed.
_PROBING_WITHIN = 60.0
# Times in a status are rounded up to this, so that they seldom cause a commit.
_ROUND_TO = 10


class Traffic:
    """An untried message is one that has had no call. A process without `main` learns of them from commits.

    Attributes:
        is_blocked: Whether untried messages wait behind blocked keys.
        has_backlog: Whether so many wait that the service is not idle, even if none arrives.
        probed_at: When an adaptive breaker of this process last probed with an untried message.
        succeeded_at: When a call of this process last succeeded.
        succeeded_on_main_at: The same for the processes that run `main`, if this one does not.
    """

    def __init__(self) -> None:
        self.is_blocked = self.has_backlog = False
        self.probed_at = self.succeeded_at = 0.0
        self.succeeded_on_main_at = 0
        self._main: Sequence[PartitionStatus] = ()

    def looked(self, waiting: int, *, is_holding: bool) -> None:
        """The waiting topic has `waiting` messages. `is_holding` if `main` has others for blocked keys."""
        self.is_blocked, self.has_backlog = bool(waiting) or is_holding, waiting > _FEW

    def main_committed(self, statuses: Sequence[PartitionStatus], now: float) -> None:
        """Take the statuses in the commits of `main`, which runs in other processes."""
        self._main = statuses
        self.succeeded_on_main_at = max([self.succeeded_on_main_at, *(each.succeeded for each in statuses)])
        self.is_blocked = any(each.blocked and now < each.untried + QUIET_AFTER for each in statuses)

    @property
    def is_apart_from_main(self) -> bool:
        """Whether other processes run `main`, and this one does not."""
        return bool(self._main)

    def status(self, untried_at: float) -> PartitionStatus:
        """What `main`'s commits tell the other processes."""
        untried, probed, succeeded = (
            math.ceil(max(each, 0) / _ROUND_TO) * _ROUND_TO
            for each in (untried_at, self.probed_at, self.succeeded_at)
        )
        return PartitionStatus(untried=untried, blocked=self.is_blocked, probed=probed, succeeded=succeeded)

    @property
    def untried_on_main_at(self) -> float:
        """When those processes last had an untried message."""
        return max((each.untried for each in self._main), default=-math.inf)

    def is_probed_on_main(self, handler: str, now: float) -> bool:
        """Whether the breakers of those processes all hold the handler's records, and one probes."""
        if not self._main:
            return False
        is_held = all(each.holds.get(handler) == HoldCause.BREAKER for each in self._main)
        return is_held and any(now < each.probed + _PROBING_WITHIN for each in self._main)
