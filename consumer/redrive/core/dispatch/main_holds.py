"""Tells a process that runs no `main` stage when the adaptive breakers of those that do are holding."""

import math
from collections.abc import Sequence

from redrive.core.model.snapshot import HoldCause
from redrive.core.stored.partition_status import decode_status

# Each failed probe changes a commit. If none has changed for this long, `main` has no records to probe with,
# or has crashed. The levels must then probe for themselves.
_PROBING_WITHIN = 60.0


class MainHolds:
    """Without this, the few records that failed before `main` began to hold would climb on to the DLQ."""

    def __init__(self) -> None:
        self._metadata: Sequence[str | None] = ()
        self._changed_at = -math.inf

    def update(self, metadata: Sequence[str | None], now: float) -> set[str]:
        """Take the metadata of `main`'s commits. Returns the handlers that all of them report as held."""
        if metadata != self._metadata:
            self._metadata, self._changed_at = metadata, now
        if not metadata or now > self._changed_at + _PROBING_WITHIN:
            return set()
        holds = [decode_status(each)[0].holds for each in metadata]
        return {name for name in holds[0] if all(each.get(name) == HoldCause.BREAKER for each in holds)}
