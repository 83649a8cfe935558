"""The claims that this process holds or has asked for, and the requests that renew and end them."""

import math
from collections.abc import Callable, Iterator
from hashlib import blake2b
from itertools import count

from redrive.core.model.message import origin_identity
from redrive.core.model.plan import Ordering, Plan
from redrive.core.model.record import Record
from redrive.core.model.selector import DEFAULT_ID
from redrive.core.model.store import Answer, ClaimState, Operation, Request
from redrive.core.queues.job import Claim, Job
from redrive.core.queues.ready_queue import CallState

_CHECKS = {Operation.CHECK, Operation.CHECK_CONTENT, Operation.CHECK_KEY}


class Leases:
    """Makes the requests for claims. A claim lasts `plan.lease` seconds, and is renewed at a third of that.

    Under `ordering: latest`, a job also gets a lease on its key.
    """

    def __init__(self, plan: Plan, owner: str) -> None:
        self._key_retention_ms = math.ceil(plan.key_retention * 1000)
        self._leases_keys = plan.ordering is Ordering.LATEST
        # Producers often give one header or one key to different events. A field that the user has chosen
        # as the id is trusted.
        self._compares_content = all(
            each.part in ("key", "topic") or str(each).lower() == str(DEFAULT_ID)
            for each in plan.identity or ()
        )
        self._renew_at = 0.0
        self._lease = plan.lease or math.inf
        self._tokens = (f"{owner}{number:x}" for number in count())
        self._held: dict[Claim, None] = {}  # a dict, because a set's order would differ between runs
        self._outgoing: list[Request] = []
        self._unanswered: dict[Request, tuple[Claim, CallState | None, float]] = {}
        self._after_mark: dict[Request, Callable[[], None]] = {}

    @property
    def renew_at(self) -> float:
        """When the claims must next be renewed."""
        return self._renew_at if self._held else math.inf

    def request(self, call: CallState, operation: Operation, now: float) -> None:
        """Ask for a claim for each of the call's jobs. `answered` yields the call once all have an answer."""
        call.unanswered, policy = 0, call.queue.policy
        for job in call.jobs:
            if job.claim is None:
                content = _content_hash(job.record) if job.identity and self._compares_content else ""
                job.claim = Claim(_claim_name(job, policy.name), next(self._tokens), content=content)
                job.key_lease = self._key_lease(job, policy.name) if self._leases_keys else None
            claim, lease = job.claim, job.key_lease
            claim.objections, self._held[claim] = (), None
            self._request(claim, operation, call, now)
            if claim.content:
                self._check(claim, Operation.CHECK_CONTENT, claim.name, claim.content, call)
            if lease:
                self._held[lease] = None
                self._request(lease, Operation.LEASE_KEY, call, now)
            for alias in policy.aliases:  # What the handler has done under a former name still counts.
                self._check(claim, Operation.CHECK, name := _claim_name(job, alias), "", call)
                if claim.content:
                    self._check(claim, Operation.CHECK_CONTENT, name, claim.content, call)
                if lease:
                    self._check(claim, Operation.CHECK_KEY, _key_name(job, alias), lease.position, call)

    def answered(self, requests: list[Request], answers: list[Answer]) -> Iterator[CallState]:
        """Record the store's answers, and yield each call that now has all of its own."""
        for request, answer in zip(requests, answers, strict=True):
            if asked := self._unanswered.pop(request, None):
                claim, call, asked_at = asked
                if request.operation not in _CHECKS:
                    claim.answer = answer
                    claim.unanswered -= 1
                    claim.valid_until = asked_at + self._lease if answer.state is ClaimState.GRANTED else 0
                elif answer.state is not ClaimState.GRANTED:
                    claim.objections += (answer.state,)
                if call:
                    call.unanswered -= 1
                    if not call.unanswered:
                        yield call
            elif self._after_mark and (then := self._after_mark.pop(request, None)):
                then()

    def end(self, job: Job, operation: Operation) -> None:
        """End the job's claims, if it has any, with `RELEASE` or `GIVE_BACK`."""
        if job.key_lease:
            self._end(job.key_lease, Operation.RELEASE_KEY)
        if job.claim:
            self._end(job.claim, operation)

    def mark_done(self, job: Job, then: Callable[[], None]) -> None:
        """Store the job's success, and call `then` once its record may be committed.

        A lost done mark costs only a repeat. But without its key's success, an older message would finish
        last. So the commit waits for that, and otherwise the record runs again after a restart.
        """
        assert job.claim is not None
        # The done mark goes last, because a message that has one does not run again to store the others.
        if job.key_lease:
            self._after_mark[self._end(job.key_lease, Operation.MARK_KEY)] = then
        if (claim := job.claim).content:
            self._outgoing.append(Request(Operation.MARK_CONTENT, claim.name, claim.token, claim.content))
        self._end(claim, Operation.MARK)
        if not job.key_lease:
            then()

    def forget(self, job: Job) -> None:
        """Stop renewing the job's claims, without telling the store."""
        for claim in filter(None, (job.claim, job.key_lease)):
            self._held.pop(claim, None)

    def give_back_all(self, keep: set[Claim]) -> None:
        """End every claim without a result, apart from those in `keep`, which are left to expire."""
        for claim in [each for each in self._held if each not in keep]:
            self._end(claim, Operation.RELEASE_KEY if claim.position else Operation.GIVE_BACK)
        self._held.clear()

    def take_requests(self, now: float) -> list[Request]:
        """The requests to send to the store now, with any renewals that are due."""
        # If the next renewal seems to be more than a lease away, the clock was set back.
        if self._held and not now < self._renew_at <= now + self._lease:
            self._renew(now)
        outgoing, self._outgoing = self._outgoing, []
        return outgoing

    def _key_lease(self, job: Job, handler: str) -> Claim | None:
        if job.record.key is None:
            return None
        origin = job.envelope.origin if job.envelope else job.record
        generation = (job.envelope or job.partition).generation
        position = f"{origin.offset},{origin.timestamp},{self._key_retention_ms},{generation}"
        return Claim(_key_name(job, handler), next(self._tokens), position)

    def _end(self, claim: Claim, operation: Operation) -> Request:
        self._held.pop(claim, None)
        self._outgoing.append(request := Request(operation, claim.name, claim.token, claim.position))
        return request

    def _check(self, claim: Claim, operation: Operation, name: str, note: str, call: CallState) -> None:
        self._outgoing.append(request := Request(operation, name, claim.token, note))
        self._unanswered[request] = claim, call, 0.0
        call.unanswered += 1

    def _renew(self, now: float) -> None:
        self._renew_at = now + self._lease / 3
        for claim in self._held:
            if not claim.unanswered:  # Otherwise renewals would pile up during an outage.
                self._request(claim, Operation.LEASE_KEY if claim.position else Operation.CLAIM, None, now)

    def _request(self, claim: Claim, operation: Operation, call: CallState | None, now: float) -> None:
        request = Request(operation, claim.name, claim.token, claim.position)
        claim.unanswered += 1
        if call:
            call.unanswered += 1
        self._unanswered[request] = claim, call, now
        self._outgoing.append(request)


def _claim_name(job: Job, handler: str) -> str:
    """The store's key is a hash of this name, so it must never change."""
    origin = job.envelope.origin if job.envelope else job.record
    identity = f"id\0{job.identity}" if job.identity else f"at\0{origin_identity(origin)}"
    return f"{handler}\0{origin.topic}\0{identity}"


def _key_name(job: Job, handler: str) -> str:
    """The store's key is a hash of this name, so it must never change."""
    origin = job.envelope.origin if job.envelope else job.record
    return f"{handler}\0{origin.topic}\0key\0{origin.partition}\0{(job.record.key or b'').hex()}"


def _content_hash(record: Record) -> str:
    """It is stored, so it must never change. It is a number, because Redis keeps those in less memory."""
    key, value = record.key, record.value
    sizes = b"%d,%d," % (-1 if key is None else len(key), -1 if value is None else len(value))
    return str(int.from_bytes(blake2b(sizes + (key or b"") + (value or b""), digest_size=7).digest()))
