"""The claims that this process holds or has asked for, and the requests that renew and end them."""

import math
from collections.abc import Iterator
from itertools import count

from redrive.core.model.message import origin_identity
from redrive.core.model.store import Answer, ClaimState, Operation, Request
from redrive.core.queues.job import Claim, Job
from redrive.core.queues.ready_queue import CallState


class Leases:
    """Makes the requests for claims. A claim lasts `lease` seconds, and is renewed at a third of that.

    If `key_retention` is given, a job also gets a lease on its key, whose latest success is kept that long.
    """

    def __init__(self, lease: float, owner: str, key_retention: float | None) -> None:
        self._key_retention = key_retention
        self._renew_at = 0.0
        self._lease = lease
        self._tokens = (f"{owner}{number:x}" for number in count())
        self._held: dict[Claim, None] = {}  # a dict, because a set's order would differ between runs
        self._outgoing: list[Request] = []
        self._unanswered: dict[Request, tuple[Claim, CallState | None, float]] = {}

    @property
    def renew_at(self) -> float:
        """When the claims must next be renewed."""
        return self._renew_at if self._held else math.inf

    def request(self, call: CallState, operation: Operation, now: float) -> None:
        """Ask for a claim for each of the call's jobs. `answered` yields the call once all have an answer."""
        call.unanswered, handler = len(call.jobs), call.queue.policy.name
        for job in call.jobs:
            if job.claim is None:
                job.claim = Claim(_claim_name(job, handler), next(self._tokens))
                job.key_lease = self._key_lease(job, handler) if self._key_retention else None
            self._held[job.claim] = None
            self._request(job.claim, operation, call, now)
            if job.key_lease:
                call.unanswered += 1
                self._held[job.key_lease] = None
                self._request(job.key_lease, Operation.LEASE_KEY, call, now)

    def answered(self, requests: list[Request], answers: list[Answer]) -> Iterator[CallState]:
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

    def end(self, job: Job, operation: Operation) -> None:
        """End the job's claim, if it has one, with `MARK`, `RELEASE` or `GIVE_BACK`."""
        # The key's success is stored first. A done mark without it would let an older message run.
        if lease := job.key_lease:
            self._end(lease, Operation.MARK_KEY if operation is Operation.MARK else Operation.RELEASE_KEY)
        if claim := job.claim:
            self._held.pop(claim, None)
            self._outgoing.append(Request(operation, claim.name, claim.token))

    def forget(self, job: Job) -> None:
        """Stop renewing the job's claims, without telling the store."""
        for claim in filter(None, (job.claim, job.key_lease)):
            self._held.pop(claim, None)

    def give_back_all(self) -> None:
        """End every claim without a result."""
        for claim in list(self._held):
            self._end(claim, Operation.RELEASE_KEY if claim.position else Operation.GIVE_BACK)

    def take_requests(self, now: float) -> list[Request]:
        """The requests to send to the store now, with any renewals that are due."""
        # If the next renewal seems to be more than a lease away, the clock was set back.
        if self._held and not now < self._renew_at <= now + self._lease:
            self._renew(now)
        outgoing, self._outgoing = self._outgoing, []
        return outgoing

    def _key_lease(self, job: Job, handler: str) -> Claim | None:
        """The store's key is a hash of the lease's name, so that must never change."""
        if self._key_retention is None or (key := job.record.key) is None:
            return None
        origin = job.envelope.origin if job.envelope else job.record
        name = f"{handler}\0{origin.topic}\0key\0{origin.partition}\0{key.hex()}"
        position = f"{origin.offset},{origin.timestamp},{math.ceil(self._key_retention * 1000)}"
        return Claim(name, next(self._tokens), position)

    def _end(self, claim: Claim, operation: Operation) -> None:
        self._held.pop(claim, None)
        self._outgoing.append(Request(operation, claim.name, claim.token, claim.position))

    def _renew(self, now: float) -> None:
        self._renew_at = now + self._lease / 3
        for claim in self._held:
            if not claim.unanswered:  # Otherwise renewals would pile up during an outage.
                self._request(claim, Operation.LEASE_KEY if claim.position else Operation.CLAIM, None, now)

    def _request(self, claim: Claim, operation: Operation, call: CallState | None, now: float) -> None:
        request = Request(operation, claim.name, claim.token, claim.position)
        claim.unanswered += 1
        self._unanswered[request] = claim, call, now
        self._outgoing.append(request)


def _claim_name(job: Job, handler: str) -> str:
    """The store's key is a hash of this name, so it must never change."""
    origin = job.envelope.origin if job.envelope else job.record
    identity = f"id\0{job.identity}" if job.identity else f"at\0{origin_identity(origin)}"
    return f"{handler}\0{origin.topic}\0{identity}"
