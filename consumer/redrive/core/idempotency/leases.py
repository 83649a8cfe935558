"""The claims that this process holds or has asked for, and the requests that renew and end them."""

import math
from collections.abc import Iterator
from itertools import count

from redrive.core.model.message import origin_identity
from redrive.core.model.store import Answer, ClaimState, Operation, Request
from redrive.core.model.work import Delivery
from redrive.core.queues.job import Claim, Job
from redrive.core.queues.ready_queue import PendingCall


class Leases:
    """Makes every request to the store. A claim lasts `lease` seconds, and is renewed at a third of that."""

    def __init__(self, lease: float, owner: str) -> None:
        self._renew_at = 0.0
        self._lease = lease
        self._tokens = (f"{owner}{number:x}" for number in count())
        self._held: dict[Claim, None] = {}  # a dict, because a set's order would differ between runs
        self._outgoing: list[Request] = []
        self._unanswered: dict[Request, tuple[Claim, PendingCall | None, float]] = {}

    @property
    def renew_at(self) -> float:
        """When the claims must next be renewed."""
        return self._renew_at if self._held else math.inf

    def request(self, call: PendingCall, operation: Operation, now: float) -> None:
        """Ask for a claim for each of the call's jobs. `answered` yields the call once all have an answer."""
        call.unanswered = len(call.jobs)
        for job in call.jobs:
            if job.claim is None:
                job.claim = Claim(_claim_name(job, call.queue.policy.name), next(self._tokens))
            self._held[job.claim] = None
            self._request(job.claim, operation, call, now)

    def answered(self, requests: list[Request], answers: list[Answer]) -> Iterator[PendingCall]:
        """Record the store's answers, and yield each call that now has all of its own."""
        for request, answer in zip(requests, answers, strict=True):
            if asked := self._unanswered.pop(request, None):
                claim, call, asked_at = asked
                claim.answer = answer
                claim.unanswered -= 1
                claim.valid_until = asked_at + self._lease if answer.state is ClaimState.GRANTED else 0
                if call:
                    call.unanswered -= 1
                    if not call.unanswered:
                        yield call

    def end(self, job: Job, operation: Operation, note: str = "") -> None:
        """End the job's claim, if it has one, with `MARK`, `RELEASE` or `GIVE_BACK`."""
        if claim := job.claim:
            self._held.pop(claim, None)
            self._outgoing.append(Request(operation, claim.name, claim.token, note))

    def mark_done(self, delivery: Delivery, handler: str) -> None:
        """Mark a message as done, although its claim has ended."""
        self._outgoing.append(Request(Operation.MARK, _claim_name(delivery, handler), next(self._tokens)))

    def forget(self, job: Job) -> None:
        """Stop renewing the job's claim, without telling the store."""
        if job.claim:
            self._held.pop(job.claim, None)

    def give_back_all(self) -> None:
        """End every claim without a result."""
        self._outgoing += [Request(Operation.GIVE_BACK, claim.name, claim.token) for claim in self._held]
        self._held.clear()

    def take_requests(self, now: float) -> list[Request]:
        """The requests to send to the store now, with any renewals that are due."""
        # If the next renewal seems to be more than a lease away, the clock was set back.
        if self._held and not now < self._renew_at <= now + self._lease:
            self._renew(now)
        outgoing, self._outgoing = self._outgoing, []
        return outgoing

    def _renew(self, now: float) -> None:
        self._renew_at = now + self._lease / 3
        for claim in self._held:
            if not claim.unanswered:  # Otherwise renewals would pile up during an outage.
                self._request(claim, Operation.CLAIM, None, now)

    def _request(self, claim: Claim, operation: Operation, call: PendingCall | None, now: float) -> None:
        request = Request(operation, claim.name, claim.token)
        claim.unanswered += 1
        self._unanswered[request] = claim, call, now
        self._outgoing.append(request)


def _claim_name(job: Job | Delivery, handler: str) -> str:
    """The store's key is a hash of this name, so it must never change."""
    origin = job.envelope.origin if job.envelope else job.record
    identity = f"id\0{job.identity}" if job.identity else f"at\0{origin_identity(origin)}"
    return f"{handler}\0{origin.topic}\0{identity}"
