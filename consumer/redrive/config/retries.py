"""Defines the retry and circuit breaker settings, and builds the ladder from them."""

from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from redrive.config.section import InvalidSetting, Section
from redrive.config.values import Count, Delay, Fraction, PositiveDelay, PositiveDuration, TopicName
from redrive.core.model.ladder import Ladder, Level
from redrive.core.model.plan import BreakerPlan
from redrive.core.util.units import format_duration

_DEFAULT_MAX_DELAY = 1800.0


class _Defaults(NamedTuple):
    """The default settings of one retry level."""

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
    """One entry of `retry_levels`.

    Unset values take defaults that depend on the level's `number`, which counts from 1.
    """

    level: Count | None = None
    delay: Delay | None = None
    max_attempts: Annotated[Count, Field(le=10_000)] | None = None
    topic_suffix: TopicName | None = None
    enable_jitter: bool = True
    jitter_percent: Fraction | None = None
    circuit_breaker: bool | None = None

    def has_breaker(self, number: int) -> bool:
        """Return whether the level has a circuit breaker. By default, levels 3 and above have one."""
        return number >= 3 if self.circuit_breaker is None else self.circuit_breaker

    def suffix(self, number: int) -> str:
        """Return the suffix of the level's topic, such as `retry-fast`."""
        return self.topic_suffix or _defaults(number).topic_suffix

    def build(self, number: int, default_delay: float | None) -> Level:
        """Build the core's level. `default_delay`, if given, replaces the built-in default delay."""
        defaults = _defaults(number)
        jitter = defaults.jitter if self.jitter_percent is None else self.jitter_percent
        return Level(
            number,
            delay=next(delay for delay in (self.delay, default_delay, defaults.delay) if delay is not None),
            max_attempts=self.max_attempts or defaults.max_attempts,
            jitter=jitter if self.enable_jitter else 0.0,
        )


class BreakerSettings(Section):
    """The `breaker:` section. `adaptive` adds one breaker for the whole handler to those of the levels."""

    adaptive: bool = True
    threshold: Count = 10
    reset_timeout: PositiveDuration = 30
    main: bool = False

    def plan(self) -> BreakerPlan:
        """Return the settings in the core's form."""
        return BreakerPlan(self.threshold, self.reset_timeout)


class RetrySettings(Section):
    """The settings that define the ladder and its circuit breakers."""

    max_retries: Annotated[int, Field(ge=0)] | None = None
    initial_delay: Delay | None = None
    max_delay: Delay | None = None
    backoff_multiple: Annotated[float, Field(ge=1)] = 1.0
    retry_window: PositiveDuration | None = None
    max_deferral: PositiveDelay = 86_400
    retry_levels: Annotated[list[LevelSettings], Field(max_length=20)] = [LevelSettings()] * len(_DEFAULTS)
    breaker: BreakerSettings = BreakerSettings()

    def breakers(self) -> dict[int, BreakerPlan]:
        """Return the breaker settings of each level that has a breaker. Level 0 is the main stage."""
        wanted = [self.breaker.main, *(level.has_breaker(n) for n, level in enumerate(self.retry_levels, 1))]
        return {level: self.breaker.plan() for level, has_one in enumerate(wanted) if has_one}

    def ladder(self) -> Ladder:
        """Build the ladder. `max_retries` is capped at the total attempts of its levels."""
        levels = tuple(
            settings.build(number, self.initial_delay if number == 1 else None)
            for number, settings in enumerate(self.retry_levels, 1)
        )
        total_attempts = sum(level.max_attempts for level in levels)
        longest = max([_DEFAULT_MAX_DELAY, *(level.delay for level in levels)])
        return Ladder(
            levels,
            max_retries=total_attempts if self.max_retries is None else min(self.max_retries, total_attempts),
            max_delay=longest if self.max_delay is None else self.max_delay,
            backoff_multiple=self.backoff_multiple,
            window=self.retry_window,
            max_deferral=self.max_deferral,
        )

    @model_validator(mode="after")
    def _check_level_numbers(self) -> Self:
        for index, settings in enumerate(self.retry_levels):
            if settings.level not in (None, index + 1):
                cure = "The list replaces all the default levels, so number its levels 1, 2, 3 and so on."
                raise InvalidSetting(
                    f"retry_levels[{index}].level", f"is {settings.level}, not {index + 1}. {cure}"
                )
        return self

    def check_ladder(self, retention: float, setting: str, prefix: str = "") -> None:
        """Raise InvalidSetting if `max_retries` exceeds the levels' attempts, or a retry could expire.

        `retention` is that of the retry topics in seconds, and `setting` gives it. `prefix` is the handler's
        path in the config, for error messages.
        """
        ladder = self.ladder()
        if (self.max_retries or 0) > ladder.max_retries:
            cure = "Lower it, or raise a level's max_attempts."
            raise InvalidSetting(
                f"{prefix}max_retries",
                f"is above the {ladder.max_retries} retries that the levels allow in total. {cure}",
            )
        if ladder.longest_wait() >= retention:
            longest = format_duration(ladder.longest_wait())
            raise InvalidSetting(setting, f"would delete a retry that waits {longest}. Make it longer.")
