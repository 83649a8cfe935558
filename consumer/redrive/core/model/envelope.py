"""What Redrive knows about a record that it has forwarded."""

from msgspec import Struct
from msgspec.structs import replace

from redrive.core.model.failure import Failure
from redrive.core.model.ladder import Reason
from redrive.core.model.record import Origin
from redrive.core.util.text import clipped


class Envelope(Struct, frozen=True, gc=False):
    """Times are epoch milliseconds. `failures` runs from the oldest to the last."""

    group: str
    handler: str
    origin: Origin
    attempts: int = 0
    replays: int = 0
    first_failed: int = 0
    failures: tuple[Failure, ...] = ()
    due: int | None = None
    replayed_at: int | None = None
    reason: Reason | None = None
    stacktrace: str = ""

    def failed(self, failure: Failure, now: float) -> "Envelope":
        return replace(
            self,
            attempts=self.attempts + 1,
            first_failed=self.first_failed if self.attempts else int(now * 1000),
            failures=(*self.failures, failure),
        )

    def with_failure(self, failure: Failure, now: float) -> "Envelope":
        """With a failure that was no handler call, and so uses no attempt."""
        return replace(self.failed(failure, now), attempts=self.attempts)

    def retrying(self, due: int) -> "Envelope":
        return replace(self, due=due)

    def dead(self, reason: Reason, stacktrace: str = "") -> "Envelope":
        return replace(self, due=None, reason=reason, stacktrace=stacktrace)

    def replayed(self, now: float) -> "Envelope":
        """Due now, with the whole ladder before it."""
        at = int(now * 1000)
        return replace(
            self, attempts=0, replays=self.replays + 1, due=at, replayed_at=at, reason=None, stacktrace=""
        )

    def minimized(self) -> "Envelope":
        """With as little as will still route it, for a record near its topic's size limit."""
        last = [replace(failure, message=clipped(failure.message, 100)) for failure in self.failures[-1:]]
        return replace(self, failures=tuple(last), stacktrace="")
