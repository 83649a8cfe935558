"""The interface through which admission uses a handler's circuit breakers, whatever their kind."""

from collections.abc import Callable, Sequence
from typing import Protocol

from redrive.core.model.snapshot import BreakerSnapshot
from redrive.core.model.work import Faults
from redrive.core.queues.ready_queue import CallState, ReadyQueue
from redrive.core.stored.partition_status import PartitionStatus


class Breaker(Protocol):
    """Holds one handler's records while its calls fail, and probes to find out when they work again."""

    @property
    def chooses_probes(self) -> bool:
        """Whether `take_probe` may have a call to give."""
        return False

    def limit(self, level: int, now: float) -> int:
        """How many of a level's calls may start in their turn."""

    def is_holding(self, level: int) -> bool:
        """Whether only probes run on this level."""

    def probe_at(self, level: int) -> float:
        """When the next probe may start on this level."""

    def take_probe(
        self, queues: list[ReadyQueue], may_start: Callable[[ReadyQueue], bool], now: float
    ) -> CallState | None:
        """Remove a probe from one of the queues, out of its turn, if one is due."""
        return None

    def started(self, calls: list[CallState]) -> None:
        """These calls of one level have started."""

    def ended(self, call: CallState, faults: Faults, now: float) -> None:
        """Count a call's result."""

    def cancel(self, call: CallState, now: float) -> None:
        """A call never reached the handler. If it was the probe, another may start at once."""

    def probe_now(self, level: int) -> None:
        """Allow a probe now, because an operator has asked for this level's retries to run."""

    def bypass(self, levels: set[int]) -> None:
        """Hold nothing on these levels. When a bypass ends, the count of failures starts again."""

    def main_committed(self, statuses: Sequence[PartitionStatus]) -> None:
        """These are the statuses in the commits of `main`, which runs in other processes."""

    def snapshot(self) -> list[BreakerSnapshot]:
        """The state of each breaker."""
