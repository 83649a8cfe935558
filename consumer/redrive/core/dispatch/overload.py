"""Notices when failures on `main` add retries faster than the handler can run them."""

import math

from redrive.core.model.work import Faults

# Retries count as late when they start this many seconds after their due time.
_LATE_AFTER = 0.05
# That is forgotten if no retry starts for this many seconds.
_FORGET_AFTER = 1.0
# While retries are late, this many of them start for each call on `main` that adds another.
_RETRIES_PER_FAILURE = 8


class RetryOverload:
    """Decides when `main` must give way to retries. A new record can wait in Kafka, but a due retry cannot.

    Only failures count against `main`. If its calls succeed, it keeps its half of the handler's capacity,
    however late the retries are.
    """

    def __init__(self, concurrency: int) -> None:
        # The limit makes `main` get its turn again soon, however many of its calls have failed.
        self._max_owed = _RETRIES_PER_FAILURE * concurrency
        self._owed = 0
        self._late_until = -math.inf

    @property
    def holds_main_back(self) -> bool:
        """Whether more retries must start before `main` has its usual share again."""
        return self._owed > 0

    def main_called(self, faults: Faults, now: float) -> None:
        """A call on `main` has ended."""
        if now < self._late_until and any(fault and fault.category.retryable for fault in faults or ()):
            self._owed = min(self._owed + _RETRIES_PER_FAILURE, self._max_owed)

    def retries_started(self, calls: int, due: float, now: float) -> None:
        """Calls of retries have started. The first was due at `due`, which is 0 in the waiting stage."""
        if 0 < due < now - _LATE_AFTER:
            self._late_until, self._owed = now + _FORGET_AFTER, max(self._owed - calls, 0)
        else:
            self._late_until, self._owed = -math.inf, 0
