"""Runs a message that may have crashed the process alone, so that another crash blames no other message."""

from collections import deque
from collections.abc import Callable

from redrive.core.idempotency.claims import Claims
from redrive.core.idempotency.leases import Leases
from redrive.core.model.store import Operation, Request
from redrive.core.queues.ready_queue import CallState

_ENDS_CLAIM = (Operation.MARK, Operation.RELEASE, Operation.GIVE_BACK)


class Isolation:
    """Holds back suspect calls until nothing else runs. `cancel` is given those that turn out not to run."""

    def __init__(self, leases: Leases, claims: Claims, cancel: Callable[[CallState], None]) -> None:
        self._leases = leases
        self._claims = claims
        self._cancel = cancel
        self._suspects: deque[CallState] = deque()
        self._isolated: CallState | None = None
        self._confirmed = False

    @property
    def is_active(self) -> bool:
        """While this is true, no other call may start."""
        return bool(self._suspects or self._isolated)

    def filter(self, calls: list[CallState], admitted: int, now: float) -> list[CallState]:
        """Return the calls that may start now: either those that are not suspects, or one suspect alone.

        `admitted` is how many calls are running or held back here.
        """
        self._suspects += [call for call in calls if call.is_suspect]
        calls = [call for call in calls if not call.is_suspect]
        if self._isolated is None and self._suspects and admitted == len(self._suspects):
            # The store serves requests in order, so every earlier success is marked before this is answered.
            self._isolated = self._suspects.popleft()
            self._leases.request(self._isolated, Operation.ISOLATE, now)
        if self._isolated and self._confirmed:
            self._confirmed = False
            if self._claims.keep_runnable(self._isolated):
                return [self._isolated]
            self._cancel(self._isolated)
            self._isolated = None
            return self.filter([], admitted - 1, now)
        return calls

    def confirm(self, call: CallState) -> bool:
        """The store has answered for `call`. Returns whether it is the isolated one, which may now start."""
        if call is not self._isolated:
            return False
        self._confirmed = True
        return True

    def served(self, requests: list[Request]) -> None:
        """End the isolation once the store knows the result. Until then, a crash counts as the suspect's."""
        claim = self._isolated and self._isolated.jobs[0].claim
        if claim and any(each.token == claim.token and each.operation in _ENDS_CLAIM for each in requests):
            self._isolated = None
