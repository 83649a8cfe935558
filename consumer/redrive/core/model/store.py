"""What the engine asks of the idempotency store, and what it is told."""

from enum import StrEnum

from msgspec import Struct


class Operation(StrEnum):
    CLAIM = "c"
    """Take the claim, or renew the lease of one's own."""
    ISOLATE = "i"
    """The same, and put on record that nothing else runs in the process."""
    MARK = "m"
    """The message is done, whoever holds the claim."""
    RELEASE = "r"
    """The call failed: end one's own claim, forget lost ones, and keep the request's note."""
    GIVE_BACK = "g"
    """There was no outcome: end one's own claim, and change nothing else."""


class Request(Struct, eq=False, gc=False):
    """Doing one twice is the same as doing it once."""

    operation: Operation
    name: str
    token: str
    note: str = ""


class ClaimState(StrEnum):
    GRANTED = "g"
    TAKEN = "t"
    DONE = "d"


class Answer(Struct, frozen=True, gc=False):
    state: ClaimState = ClaimState.GRANTED
    lost: int = 0
    """Earlier claims whose lease ran out with no outcome."""
    lost_alone: int = 0
    """Those of them that were isolated."""
    note: str = ""


GRANTED = Answer()
