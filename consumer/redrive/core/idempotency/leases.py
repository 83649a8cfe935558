"""The claims that this process holds or has asked for, and the requests that keep them alive."""

import math
from collections.abc import Iterator
from itertools import count

from redrive.core.model.message import origin_identity
from redrive.core.model.store import Answer, ClaimState, Operation, Request
from redrive.core.queues.job import Call, Claim, Job


class Leases:
    def __init__(self, lease: float, owner: str) -> None:
        self._renew_at = 0.0
        self._lease = lease
        self._tokens = (f"{owner}{number:x}" for number in count())
        self._held: dict[Claim, None] = {}  # a set whose order is the same on every run
        self._outgoing: list[Request] = []
        self._asked: dict[Request, tuple[Claim, Call | None, float]] = {}

    @property
    def renew_at(self) -> float:
        return self._renew_at if self._held else math.inf

    def ask(self, call: Call, operation: Operation, now: float) -> None:
        """`answered` gives the call back when every one of its jobs has an answer."""
        call.unanswered = len(call.jobs)
        for job in call.jobs:
            if job.claim is None:
                job.claim = Claim(_name(job, call.station.policy.name), next(self._tokens))
            self._held[job.claim] = None
            self._ask(job.claim, operation, call, now)

    def answered(self, requests: list[Request], answers: list[Answer]) -> Iterator[Call]:
        for request, answer in zip(requests, answers, strict=True):
            if asked := self._asked.pop(request, None):
                claim, call, at = asked
                claim.answer = answer
                claim.unanswered -= 1
                claim.valid_until = at + self._lease if answer.state is ClaimState.GRANTED else 0
                if call:
                    call.unanswered -= 1
                    if not call.unanswered:
                        yield call

    def end(self, job: Job, operation: Operation, note: str = "") -> None:
        if claim := job.claim:
            self._held.pop(claim, None)
            self._outgoing.append(Request(operation, claim.name, claim.token, note))

    def mark(self, claim: Claim) -> None:
        self._outgoing.append(Request(Operation.MARK, claim.name, claim.token))

    def drop(self, job: Job) -> None:
        """The claim was not granted, so there is nothing to tell the store."""
        if job.claim:
            self._held.pop(job.claim, None)

    def give_back_all(self) -> None:
        self._outgoing += [Request(Operation.GIVE_BACK, claim.name, claim.token) for claim in self._held]
        self._held.clear()

    def take(self, now: float) -> list[Request]:
        # A renewal that seems far off means that the clock was set back.
        if self._held and not now < self._renew_at <= now + self._lease:
            self._renew(now)
        outgoing, self._outgoing = self._outgoing, []
        return outgoing

    def _renew(self, now: float) -> None:
        self._renew_at = now + self._lease / 3
        for claim in self._held:
            if not claim.unanswered:  # or an outage would pile up renewals
                self._ask(claim, Operation.CLAIM, None, now)

    def _ask(self, claim: Claim, operation: Operation, call: Call | None, now: float) -> None:
        request = Request(operation, claim.name, claim.token)
        claim.unanswered += 1
        self._asked[request] = claim, call, now
        self._outgoing.append(request)


def _name(job: Job, handler: str) -> str:
    origin = job.envelope.origin if job.envelope else job.record
    identity = f"id\0{job.identity}" if job.identity else f"at\0{origin_identity(origin)}"
    return f"{handler}\0{origin.topic}\0{identity}"
