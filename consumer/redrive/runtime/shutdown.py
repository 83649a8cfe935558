"""Holds the request to stop a service, with its cause and its one deadline."""

import math
import time
from collections.abc import Callable

from redrive.core.model.errors import RedriveError
from redrive.core.util.error_text import without_values
from redrive.core.util.units import format_duration

# The time after the drain's end in which a service must commit, leave its groups and exit its lifespan.
_CLOSE_TIME = 3.5


class Shutdown:
    """The state of one run's stop. It takes no lock, so any thread or signal handler may use it."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.failure: BaseException | None = None
        """The first failure, if there has been one."""
        self.phase = "importing the handlers"
        """What the service is doing. The error for a missed deadline names it."""
        self._drain_ends = math.inf
        self._listeners: list[Callable[[], None]] = []

    @property
    def is_requested(self) -> bool:
        """Whether a stop has begun."""
        return self._drain_ends < math.inf

    @property
    def drain_left(self) -> float:
        """The seconds until `shutdown_timeout` is over. It is infinite until a stop is requested."""
        return self._drain_ends - time.monotonic()

    @property
    def time_left(self) -> float:
        """The seconds until the service must have stopped."""
        return self.drain_left + _CLOSE_TIME

    def request(self, failure: BaseException | None = None) -> None:
        """Ask the service to stop. The first request starts the clock."""
        if self.failure is None:
            self.failure = failure
        if not self.is_requested:
            self._drain_ends = time.monotonic() + self.timeout
            for listener in self._listeners:
                listener()

    def on_request(self, listener: Callable[[], None]) -> None:
        """Call `listener` once a stop has been requested. In a race it may be called twice."""
        self._listeners.append(listener)
        if self.is_requested:
            listener()

    def missed_deadline(self) -> RedriveError:
        """The error for a stop that has taken too long. It includes the failure that began the stop."""
        text = (
            f"Stopping took longer than shutdown_timeout ({format_duration(self.timeout)}) "
            f"while {self.phase}. "
            "Make that step end sooner, or raise shutdown_timeout."
        )
        if self.failure is None:
            return RedriveError(text)
        error = RedriveError(f"{_describe(self.failure)}\n{text}")
        error.__cause__ = self.failure
        return error

    def raise_failure(self) -> None:
        """Raise the failure, if there is one."""
        if isinstance(self.failure, Exception):
            raise self.failure
        if self.failure is not None:
            # A SystemExit from one of the service's threads must not end the program that embeds it.
            raise RedriveError(f"The service has failed: {_describe(self.failure)}") from self.failure


def _describe(failure: BaseException) -> str:
    try:
        return str(failure) if isinstance(failure, RedriveError) else without_values(repr(failure))
    except Exception:
        return type(failure).__name__
