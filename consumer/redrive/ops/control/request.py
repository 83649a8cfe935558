"""Checks an operator's request to pause, resume or limit a service, and turns it into a directive."""

import math
import uuid
from datetime import timedelta

from redrive.config.model import Config, handlers_of, levels_of
from redrive.config.section import config_error, parse_argument, suggestion
from redrive.core.stored.control import ControlAction, Directive
from redrive.core.util.units import parse_rate, to_seconds

Duration = str | float | timedelta | None

_MAX_NOTE = 500
_MAX_DURATION = 366 * 86_400


def build_directive(
    config: Config,
    now: float,
    action: ControlAction,
    rate: str | float | None = None,
    *,
    handler: str | None = None,
    stage: str | None = None,
    duration: Duration = None,
    note: str = "",
) -> Directive:
    """Return the directive, or raise `ConfigError`. Whoever stores it sets its author and sequence number."""
    if action is ControlAction.BYPASS and duration is None:
        cure = "Say how long to bypass the breaker, like 10m (--for), so that it is active again"
        raise config_error("", "breaker", f"needs a duration. {cure} in the next outage.")
    levels_of(config, [] if stage is None else [stage])  # This refuses an unknown stage.
    if len(note) > _MAX_NOTE:
        raise config_error("", "note", f"is too long. Write at most {_MAX_NOTE} characters.")
    return Directive(
        action=action,
        group=config.group,
        by="",
        at=int(now * 1000),
        id=uuid.uuid4().hex,
        sequence=1,
        handler=None if handler is None else _handler_name(config, handler),
        stage=stage,
        until=None if duration is None else int((now + _seconds(duration)) * 1000),
        rate=_per_second(rate),
        note=note.encode(errors="backslashreplace").decode(),
    )


def _handler_name(config: Config, given: str) -> str:
    handlers = handlers_of(config)
    names = {alias: name for name, each in handlers.items() for alias in (name, *each.aliases)}
    if given not in (names := names or {"default": "default"}):
        cure = suggestion(given, names) if handlers else "Give the service's config with -c."
        raise config_error("", "handler", f'"{given}" is not a handler of the config. {cure}')
    return names[given]


def _seconds(duration: str | float | timedelta) -> float:
    seconds = parse_argument("duration", to_seconds, duration)
    if not 0 < seconds <= _MAX_DURATION:
        raise config_error("", "duration", "must be above zero and at most a year. Write it like 30m.")
    return seconds


def _per_second(rate: str | float | None) -> float | None:
    if rate is None or str(rate).strip().lower() == "off":
        return None
    try:
        per_second = parse_rate(rate) if isinstance(rate, str) else float(rate)
    except ValueError as error:
        raise config_error("", "rate", f"{error} To lift the limit, write off. To stop, use pause.") from None
    if not 0 < per_second < math.inf:
        raise config_error("", "rate", "must be above zero. To stop all calls, use pause.")
    return per_second
