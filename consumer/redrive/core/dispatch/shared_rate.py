"""Keeps all replicas together under one rate, by reserving calls in the idempotency store."""

import math

from redrive.core.model.store import Answer, Operation, Request

# Calls are reserved for this many seconds at a time. A longer time needs fewer requests, and lets each
# replica start a larger burst.
_RESERVED_SECONDS = 0.05
# The limit counts as holding records until this long after it last made them wait.
_HELD_FOR = 1.0


class SharedRate:
    """One handler's part in a rate limit that replicas share. Reserved calls do not expire."""

    def __init__(self, handler: str, per_second: float) -> None:
        self._name = f"{handler}\0rate"  # The store's key is a hash of this name, so it must never change.
        self._interval = 1 / per_second
        self._at_once = max(int(per_second * _RESERVED_SECONDS), 1)
        self._reserved = 0  # It is negative after a batch that was larger than the reservation.
        self._free_at = self._waited_until = self._own_next = -math.inf
        self._is_wanted = False
        self._request: Request | None = None

    def allowance(self, now: float) -> int:
        """How many messages may start now."""
        return max(self._reserved, 0) if now >= self._free_at else 0

    def spend(self, count: int) -> None:
        """This many messages have started."""
        self._reserved -= count

    def want_more(self) -> float:
        """Reserve more calls if none is left. Returns when the reserved ones may start."""
        self._is_wanted = self._reserved <= 0
        return self._free_at

    def is_holding(self, now: float) -> bool:
        """Whether messages wait for the limit, or have just had to."""
        return now < self._waited_until + _HELD_FOR

    def take_request(self) -> Request | None:
        """The request to send to the store now, if there is one."""
        if self._request or not self._is_wanted:
            return None
        note = f"{self._at_once - self._reserved},{self._interval * 1e6:.3f}"
        self._request, self._is_wanted = Request(Operation.RESERVE, self._name, "0", note), False
        return self._request

    def answered(self, requests: list[Request], answers: list[Answer], now: float) -> None:
        """Process the store's answers, which may include the one to this limit's request."""
        if self._request is None or self._request not in requests:
            return
        delay = answers[requests.index(self._request)].delay
        # If the service goes on without the store, each process keeps to the whole limit by itself.
        start = max(self._own_next, now) if delay is None else now + delay
        self._free_at = start - self._reserved * self._interval
        self._own_next = self._free_at + self._at_once * self._interval
        self._reserved, self._request, self._is_wanted = self._at_once, None, False
        if self._free_at > now:
            self._waited_until = self._free_at
