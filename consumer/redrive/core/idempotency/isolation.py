"""Runs a message that may have killed the process with nothing else running, so that no other is blamed."""

from collections import deque
from collections.abc import Callable

from redrive.core.idempotency.claims import Claims
from redrive.core.idempotency.leases import Leases
from redrive.core.model.store import Operation, Request
from redrive.core.queues.job import Call


class Isolation:
    def __init__(self, leases: Leases, claims: Claims, cancel: Callable[[Call], None]) -> None:
        self._leases = leases
        self._claims = claims
        self._cancel = cancel
        self._suspects: deque[Call] = deque()
        self.alone: Call | None = None
        self._cleared = False

    @property
    def busy(self) -> bool:
        """While it is, no other call may start."""
        return bool(self._suspects or self.alone)

    def screen(self, calls: list[Call], running: int, now: float) -> list[Call]:
        """Hold back the suspects among `calls`, and let one go when they are all that `running` counts."""
        self._suspects += [call for call in calls if call.suspect]
        calls = [call for call in calls if not call.suspect]
        if self.alone is None and self._suspects and running == len(self._suspects):
            # The store serves requests in order, so every earlier success is marked before this is answered.
            self.alone = self._suspects.popleft()
            self._leases.ask(self.alone, Operation.ISOLATE, now)
        if self.alone and self._cleared:
            self._cleared = False
            if self._claims.sift(self.alone):
                return [self.alone]
            self._cancel(self.alone)
            self.alone = None
            return self.screen([], running - 1, now)
        return calls

    def cleared(self) -> None:
        """The store has it on record that the suspect is alone."""
        self._cleared = True

    def served(self, requests: list[Request]) -> None:
        """The suspect stays alone until the store knows its outcome, or the next crash would count as its."""
        claim = self.alone and self.alone.jobs[0].claim
        ending = (Operation.MARK, Operation.RELEASE, Operation.GIVE_BACK)
        if claim and any(each.token == claim.token and each.operation in ending for each in requests):
            self.alone = None
