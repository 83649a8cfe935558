"""Implements the idempotency store in memory, for tests and the embedded broker."""

from collections.abc import Callable
from dataclasses import dataclass

from redrive.config.idempotency import IdempotencySettings
from redrive.core.model.store import GRANTED, Answer, ClaimState, Operation, Request


@dataclass
class _Entry:
    """The claim on one message, with the same fields that `serve.lua` stores."""

    owner: str = ""
    lease_end: float = 0.0
    isolated: bool = False
    lost: int = 0
    lost_alone: int = 0
    note: str = ""


class MemoryStore:
    """An idempotency store that must answer every request exactly as `serve.lua` does."""

    address = "memory"

    def __init__(self, settings: IdempotencySettings, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._clock = clock
        self._done_until: dict[str, float] = {}
        self._entries: dict[str, _Entry] = {}

    def serve(self, requests: list[Request]) -> list[Answer]:
        """Apply the requests in order, and return one answer for each."""
        return [self._serve(request, self._clock()) for request in requests]

    def probe(self) -> None:
        """Do nothing, because a store in memory is always available."""

    def _serve(self, request: Request, now: float) -> Answer:
        name, entry = request.name, self._entries.get(request.name)
        if request.operation is Operation.MARK:
            self._done_until[name] = now + self._settings.ttl
            self._entries.pop(name, None)
        elif request.operation in (Operation.CLAIM, Operation.ISOLATE):
            done = self._done_until.get(name, 0) > now
            return Answer(ClaimState.DONE) if done else self._claim(request, now)
        elif entry and entry.owner == request.token:
            if request.operation is Operation.RELEASE:
                self._entries[name] = _Entry(note=request.note)
            else:
                entry.owner, entry.isolated = "", False
        return GRANTED

    def _claim(self, request: Request, now: float) -> Answer:
        entry = self._entries.setdefault(request.name, _Entry())
        if entry.owner not in ("", request.token):
            if entry.lease_end > now:
                return Answer(ClaimState.TAKEN)
            entry.lost += 1
            entry.lost_alone += entry.isolated
            entry.isolated = False
        entry.owner, entry.lease_end = request.token, now + self._settings.lease
        entry.isolated |= request.operation is Operation.ISOLATE
        return Answer(ClaimState.GRANTED, entry.lost, entry.lost_alone, entry.note)
