"""Encodes the ledger entry in which a replica reports what became of replayed messages."""

from enum import StrEnum
from typing import Literal

import msgspec
from msgspec import Struct


class Result(StrEnum):
    """What happened to a replayed message. The first five are the results of its first attempt."""

    PASSED = "passed"
    FAILED = "failed"
    DUPLICATE = "duplicate"
    SUPERSEDED = "superseded"
    DEFERRED = "deferred"
    DROPPED = "dropped"
    """A DLQ rule dropped it, after any attempt."""
    FALLBACK = "fallback"
    """A fallback handled it, after any attempt."""


class ReplayCounts(Struct, frozen=True, kw_only=True):
    """The results of one replay on one replica, since its previous report."""

    redrive: Literal[1] = 1
    action: Literal["replay-report"]
    group: str
    replay: str
    """The `redrive-replay-id` of the records."""
    counts: dict[str, int]
    """The number of messages for each `Result`."""
    errors: dict[str, int]
    """The number of failed first attempts for each of the most frequent causes."""

    def encode(self) -> bytes:
        """The report as the value of a ledger record."""
        return msgspec.json.encode(self)


def decode_replay_counts(data: bytes | None, group: str) -> ReplayCounts | None:
    """Decode a ledger record, or return `None` if it is not a valid report of this group."""
    try:
        report = msgspec.json.decode(data or b"", type=ReplayCounts)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    return report if report.group == group else None
