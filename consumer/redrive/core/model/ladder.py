"""The arithmetic of retries: where a failed message goes next, and when it runs."""

import math
from dataclasses import dataclass
from enum import StrEnum
from random import Random

from redrive.core.model.errors import Category
from redrive.core.model.failure import Fault


class Reason(StrEnum):
    """Why a message became a dead letter."""

    NOT_RETRYABLE = "not-retryable"
    EXHAUSTED = "exhausted"
    EXPIRED = "expired"
    CRASHED = "crashed"
    OPERATOR = "operator"
    UNROUTABLE = "unroutable"


@dataclass(frozen=True)
class Level:
    number: int
    delay: float
    max_attempts: int
    jitter: float = 0.0


@dataclass(frozen=True)
class Step:
    """One retry: its level, and its wait before jitter."""

    level: Level
    delay: float

    def wait(self, rng: Random) -> float:
        return self.delay * (1 + rng.uniform(-self.level.jitter, self.level.jitter))


@dataclass(frozen=True)
class Ladder:
    levels: tuple[Level, ...]
    max_retries: int
    max_delay: float
    backoff_multiple: float = 1.0
    window: float | None = None

    def step(self, category: Category, attempts: int) -> Step | None:
        """The retry that follows `attempts` failed calls, if there is one."""
        if not category.retryable or attempts > self.max_retries:
            return None
        k = attempts - 1
        for level in self.levels[:1] if category is Category.POISON else self.levels:
            if k < level.max_attempts:
                return Step(level, self._delay(level, k))
            k -= level.max_attempts
        return None

    def steps(self) -> list[Step]:
        """Every retry of a transient failure that never passes."""
        steps = (self.step(Category.TRANSIENT, attempts) for attempts in range(1, self.max_retries + 1))
        return [step for step in steps if step]

    def reached(self) -> set[int]:
        """The levels that such a failure can reach before the window closes."""
        levels, elapsed = set(), 0.0
        for step in self.steps():
            if self.window is None or elapsed < self.window:
                levels.add(step.level.number)
            elapsed += step.delay * (1 - step.level.jitter)
        return levels

    def longest_wait(self) -> float:
        """A `retry_after` may reach `max_delay` on any ladder."""
        waits = [max(step.delay * (1 + step.level.jitter), self.max_delay) for step in self.steps()]
        return max(waits, default=0.0)

    def _delay(self, level: Level, k: int) -> float:
        try:
            return min(level.delay * self.backoff_multiple**k, self.max_delay)
        except OverflowError:
            return self.max_delay


@dataclass(frozen=True)
class Retry:
    level: int
    due: int


@dataclass(frozen=True)
class DeadEnd:
    reason: Reason


def route(
    fault: Fault, *, attempts: int, failing_for: float, ladder: Ladder, now: float, rng: Random
) -> Retry | DeadEnd:
    """Choose where a message goes after its latest failed attempt."""
    step = ladder.step(fault.category, attempts)
    if step is None:
        return DeadEnd(Reason.EXHAUSTED if fault.category.retryable else Reason.NOT_RETRYABLE)
    if ladder.window is not None and failing_for >= ladder.window:
        return DeadEnd(Reason.EXPIRED)
    level, wait = step.level.number, step.wait(rng)
    requested = min(fault.retry_after or 0, ladder.max_delay)
    if requested > wait:
        # A long wait in a fast level would crowd that level's buffer.
        wait = requested
        level = max([level, *(other.number for other in ladder.levels if other.delay <= wait)])
    return Retry(level, due=math.ceil((now + wait) * 1000))
