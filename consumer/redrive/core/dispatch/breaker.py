"""The interface through which admission uses a handler's circuit breakers, whatever their kind."""

from collections.abc import Callable
from typing import Protocol

from redrive.core.model.snapshot import BreakerSnapshot
from redrive.core.model.work import Faults
from redrive.core.queues.ready_queue import CallState, ReadyQueue


class Breaker(Protocol):
    """Holds one handler's records while its calls fail, and probes to find out when they work again."""

    @property
    def is_as_new(self) -> bool:
        """Whether a success on `main` would leave it as it is, just after another one."""

    def update(self, untried_at: float, now: float) -> bool:
        """Begin a step. `untried_at` is when the handler last had a message that had had no call.

        Returns whether `take_probe` may have a call to give.
        """
        return False

    def limit(self, level: int, now: float) -> int:
        """How many of a level's calls may start in their turn."""

    def is_holding(self, level: int) -> bool:
        """Whether only probes run on this level."""

    def probe_at(self, level: int) -> float:
        """When the next call may start on a level that is held."""

    def take_probe(
        self, queues: list[ReadyQueue], may_start: Callable[[ReadyQueue], bool], now: float
    ) -> CallState | None:
        """Remove a probe from one of the queues, out of its turn, if one is due."""
        return None

    def started(self, calls: list[CallState]) -> None:
        """These calls of one level have started."""

    def ended(self, call: CallState, faults: Faults, now: float) -> float | None:
        """Count a call's result.

        If it was a failed probe that should spend no attempt, returns when the breaker opened.
        """

    def cancel(self, call: CallState, now: float) -> None:
        """A call never reached the handler. If it was the probe, another may start at once."""

    def probe_now(self, level: int) -> None:
        """Allow a probe now, because an operator has asked for this level's retries to run."""

    def bypass(self, levels: set[int]) -> None:
        """Hold nothing on these levels. When a bypass ends, the count of failures starts again."""

    def reset(self) -> None:
        """Close, and start the count of failures again. Bypasses stay as they are."""

    def snapshot(self) -> list[BreakerSnapshot]:
        """The state of each breaker."""


class BothBreakers(Breaker):
    """A call starts in its turn only if both breakers allow it. Probes out of turn come from `first`."""

    def __init__(self, first: Breaker, second: Breaker) -> None:
        self._first, self._second = first, second

    @property
    def is_as_new(self) -> bool:
        return self._first.is_as_new and self._second.is_as_new

    def update(self, untried_at: float, now: float) -> bool:
        return self._first.update(untried_at, now)

    def limit(self, level: int, now: float) -> int:
        return min(self._first.limit(level, now), self._second.limit(level, now))

    def is_holding(self, level: int) -> bool:
        return self._first.is_holding(level) or self._second.is_holding(level)

    def probe_at(self, level: int) -> float:
        return (self._first if self._first.is_holding(level) else self._second).probe_at(level)

    def take_probe(
        self, queues: list[ReadyQueue], may_start: Callable[[ReadyQueue], bool], now: float
    ) -> CallState | None:
        return self._first.take_probe(queues, may_start, now)

    def started(self, calls: list[CallState]) -> None:
        self._first.started(calls)
        self._second.started(calls)

    def ended(self, call: CallState, faults: Faults, now: float) -> float | None:
        first, second = self._first.ended(call, faults, now), self._second.ended(call, faults, now)
        return first or second

    def cancel(self, call: CallState, now: float) -> None:
        self._first.cancel(call, now)
        self._second.cancel(call, now)

    def probe_now(self, level: int) -> None:
        self._first.probe_now(level)
        self._second.probe_now(level)

    def bypass(self, levels: set[int]) -> None:
        self._first.bypass(levels)
        self._second.bypass(levels)

    def reset(self) -> None:
        self._first.reset()
        self._second.reset()

    def snapshot(self) -> list[BreakerSnapshot]:
        return self._first.snapshot() + self._second.snapshot()
