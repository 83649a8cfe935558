"""The retry settings, and the ladder that they describe."""

from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from redrive.config.section import InvalidSetting, Section
from redrive.config.values import Count, Delay, Fraction, Period, TopicName
from redrive.core.model.ladder import Ladder, Level
from redrive.core.model.plan import BreakerPlan
from redrive.core.util.units import format_duration

_MAX_DELAY = 1800.0


class _Defaults(NamedTuple):
    delay: float
    max_attempts: int
    topic_suffix: str
    jitter: float


_DEFAULTS = [
    _Defaults(1, 3, "retry-fast", 0.1),
    _Defaults(30, 3, "retry-medium", 0.2),
    _Defaults(300, 2, "retry-slow", 0.3),
    _Defaults(1800, 2, "retry-very-slow", 0.5),
]


def _defaults(number: int) -> _Defaults:
    return _DEFAULTS[number - 1] if number <= 4 else _DEFAULTS[-1]._replace(topic_suffix=f"retry-{number}")


class LevelSettings(Section):
    level: Count | None = None
    delay: Delay | None = None
    max_attempts: Annotated[Count, Field(le=10_000)] | None = None
    topic_suffix: TopicName | None = None
    enable_jitter: bool = True
    jitter_percent: Fraction | None = None
    circuit_breaker: bool | None = None

    def has_breaker(self, number: int) -> bool:
        return number >= 3 if self.circuit_breaker is None else self.circuit_breaker

    def suffix(self, number: int) -> str:
        return self.topic_suffix or _defaults(number).topic_suffix

    def build(self, number: int, default_delay: float | None) -> Level:
        defaults = _defaults(number)
        jitter = defaults.jitter if self.jitter_percent is None else self.jitter_percent
        return Level(
            number,
            delay=next(delay for delay in (self.delay, default_delay, defaults.delay) if delay is not None),
            max_attempts=self.max_attempts or defaults.max_attempts,
            jitter=jitter if self.enable_jitter else 0.0,
        )


class BreakerSettings(Section):
    threshold: Count = 10
    reset_timeout: Period = 30
    main: bool = False


class RetrySettings(Section):
    max_retries: Annotated[int, Field(ge=0)] | None = None
    initial_delay: Delay | None = None
    max_delay: Delay | None = None
    backoff_multiple: Annotated[float, Field(ge=1)] = 1.0
    retry_window: Period | None = None
    retry_levels: Annotated[list[LevelSettings], Field(max_length=20)] = [LevelSettings()] * len(_DEFAULTS)
    breaker: BreakerSettings = BreakerSettings()

    def breakers(self) -> dict[int, BreakerPlan]:
        wanted = [self.breaker.main, *(level.has_breaker(n) for n, level in enumerate(self.retry_levels, 1))]
        plan = BreakerPlan(self.breaker.threshold, self.breaker.reset_timeout)
        return {level: plan for level, has_one in enumerate(wanted) if has_one}

    def ladder(self) -> Ladder:
        levels = tuple(
            settings.build(number, self.initial_delay if number == 1 else None)
            for number, settings in enumerate(self.retry_levels, 1)
        )
        most = sum(level.max_attempts for level in levels)
        longest = max([_MAX_DELAY, *(level.delay for level in levels)])
        return Ladder(
            levels,
            max_retries=most if self.max_retries is None else min(self.max_retries, most),
            max_delay=longest if self.max_delay is None else self.max_delay,
            backoff_multiple=self.backoff_multiple,
            window=self.retry_window,
        )

    @model_validator(mode="after")
    def _levels_in_order(self) -> Self:
        for index, settings in enumerate(self.retry_levels):
            if settings.level not in (None, index + 1):
                cure = "The list is the whole ladder: number its levels 1, 2, 3 and so on."
                raise InvalidSetting(
                    f"retry_levels[{index}].level", f"is {settings.level}, not {index + 1}. {cure}"
                )
        return self

    def check_ladder(self, retention: float, prefix: str = "") -> None:
        ladder = self.ladder()
        if (self.max_retries or 0) > ladder.max_retries:
            cure = "Lower it, or raise a level's max_attempts."
            raise InvalidSetting(
                f"{prefix}max_retries", f"is above the {ladder.max_retries} that the levels give. {cure}"
            )
        if ladder.longest_wait() >= retention:
            longest = format_duration(ladder.longest_wait())
            raise InvalidSetting(
                "dlq.retention", f"would delete a retry that waits {longest}. Make it longer."
            )
