"""The config, as the values that the core works with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from redrive.core.model.ladder import Ladder
from redrive.core.model.selector import Match, Selector

MAIN = 0  # `main` is a level whose records are all due at once


class Ordering(StrEnum):
    KEY = "key"
    STRICT = "strict"
    PARTITION = "partition"
    NONE = "none"


def ledger_of(dlq: str) -> str:
    return f"{dlq}-ledger"


@dataclass(frozen=True)
class Names:
    """The names of a service's topics, stages and groups."""

    group: str
    sources: tuple[str, ...]
    suffixes: tuple[str, ...]
    retry_prefix: str | None = None
    dlq_suffix: str = "dlq"
    dlq_topic: str | None = None

    @cached_property
    def stages(self) -> tuple[str, ...]:
        """Indexed by level."""
        return ("main", *self.suffixes)

    def stage_group(self, level: int) -> str:
        return self.group if level == MAIN else f"{self.group}-{self.stages[level]}"

    @property
    def replay_group(self) -> str:
        return f"{self.group}-dlq-replay"

    def topic(self, level: int, source: str) -> str:
        return source if level == MAIN else f"{self.retry_prefix or source}-{self.stages[level]}"

    def topics(self, level: int) -> list[str]:
        return list(dict.fromkeys(self.topic(level, source) for source in self.sources))

    def dlq(self, source: str) -> str:
        return self.dlq_topic or f"{source}-{self.dlq_suffix}"

    def dlqs(self) -> list[str]:
        return list(dict.fromkeys(map(self.dlq, self.sources)))

    def own_topics(self, source: str) -> list[str]:
        """Every topic that the records of `source` can be forwarded to."""
        return [*(self.topic(level, source) for level in range(1, len(self.stages))), self.dlq(source)]

    def source(self, origin: str, found_on: str) -> str:
        """The source whose ladder a record is on. Its origin may be damaged, or a topic since dropped."""
        if origin in self.sources:
            return origin
        return next(
            (source for source in self.sources if found_on in self.own_topics(source)), self.sources[0]
        )


@dataclass(frozen=True)
class BreakerPlan:
    threshold: int
    reset_timeout: float


@dataclass(frozen=True)
class Batch:
    size: int
    wait: float


@dataclass(frozen=True)
class Policy:
    """How one handler, or one of its fallbacks, is run."""

    name: str
    ladder: Ladder
    concurrency: int
    rate_limit: float | None = None
    breakers: Mapping[int, BreakerPlan] = field(default_factory=dict)
    """By level."""
    batch: Batch | None = None
    when: tuple[Match, ...] = ()
    aliases: tuple[str, ...] = ()
    fallbacks: tuple["Policy", ...] = ()
    fallback_for: str | None = None
    """Of a fallback: its handler."""


def fallback_name(handler: str, depth: int) -> str:
    """No handler's name has a space. Depth 0 is the handler itself."""
    return f"{handler} fallback {depth}" if depth else handler


class OnExhausted(StrEnum):
    DLQ = "dlq"
    DROP = "drop"
    LOG = "log"


@dataclass(frozen=True)
class DlqRules:
    always_save: tuple[Match, ...]
    never_save: tuple[Match, ...]
    on_exhausted: OnExhausted
    rate_limit: float | None


@dataclass(frozen=True)
class Plan:
    names: Names
    policies: tuple[Policy, ...]
    ordering: Ordering
    buffer_records: int
    buffer_bytes: int
    dlq: DlqRules
    lease: float | None
    """`None` if there is no idempotency store; likewise `identity`."""
    identity: Selector | None

    @property
    def with_fallbacks(self) -> list[Policy]:
        return [each for policy in self.policies for each in (policy, *policy.fallbacks)]
