"""Checks the arguments of a replay."""

from dataclasses import dataclass
from datetime import timedelta

from redrive.config.section import config_error, parse_argument
from redrive.config.values import parse_fraction
from redrive.core.model.plan import Names
from redrive.core.util.units import parse_rate, to_seconds

_MAX_FAILED = 0.2
_CANARY_TIMEOUT = 120.0


@dataclass(frozen=True)
class CanaryOptions:
    """When a canary stops. `max_failed` is a fraction, and `timeout` is in seconds."""

    max_failed: float
    timeout: float


@dataclass(frozen=True)
class ReplayOptions:
    """How a replay selects and sends its records. `rate` is in records per second, or `None` for no limit."""

    rate: float | None
    batch_size: int
    group: str
    wait: bool
    canary: CanaryOptions | None
    check_superseded: bool
    skip_superseded: bool

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise config_error("", "batch-size", "must be at least 1.")
        if self.skip_superseded and not self.check_superseded:
            raise config_error(
                "", "skip-superseded", "needs the search for newer records. Leave out --no-check-superseded."
            )


def checked_rate(rate: float | str | None) -> float | None:
    """Return a rate in records per second. Like the functions below, it raises `ConfigError`."""
    text = f"{rate}/s" if str(rate).replace(".", "").isdigit() else str(rate)
    return None if rate is None else parse_argument("rate", parse_rate, text)


def checked_group(names: Names, group: str | None) -> str:
    """Return the group that the replay joins."""
    if group in [names.stage_group(level) for level in range(len(names.stages))]:
        raise config_error(
            "", "replay-group", f"{group} is a consumer group of the running service. Choose another name."
        )
    return group or names.replay_group


def checked_canary(
    canary: bool, max_failed: float | str | None, timeout: str | float | timedelta | None
) -> CanaryOptions | None:
    """Return the canary's options, or `None` for a plain replay."""
    if not canary:
        for name, value in {"max-failed": max_failed, "canary-timeout": timeout}.items():
            if value is not None:
                raise config_error("", name, "has no effect without a canary. Add --canary.")
        return None
    fraction = _MAX_FAILED if max_failed is None else parse_argument("max-failed", parse_fraction, max_failed)
    seconds = _CANARY_TIMEOUT if timeout is None else parse_argument("canary-timeout", to_seconds, timeout)
    if seconds <= 0:
        raise config_error("", "canary-timeout", "must be above zero. Write it like 2m.")
    return CanaryOptions(fraction, seconds)
