"""Turns an operator's request into a directive. `Control` and the `Harness` differ only in where it goes."""

import math
import time
import uuid
from abc import ABC, abstractmethod
from datetime import timedelta
from typing import Generic, TypeVar

from redrive.config.model import Config, handlers_of, levels_of
from redrive.config.section import config_error, suggestion
from redrive.core.stored.control import ControlAction, Directive
from redrive.core.util.units import parse_rate, to_seconds

T = TypeVar("T")
Duration = str | float | timedelta | None

_MAX_NOTE = 500
_MAX_DURATION = 366 * 86_400


class Steering(ABC, Generic[T]):
    """The methods that give directives. For each handler and stage, the newest that covers it decides."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def pause(
        self,
        *,
        handler: str | None = None,
        stage: str | None = None,
        duration: Duration = None,
        note: str = "",
    ) -> T:
        """Start no more calls. Running calls finish, and the other records wait without spending attempts.

        Args:
            handler: The one handler to pause. By default, all.
            stage: The one stage to pause: `main`, or a level's topic suffix. By default, all.
            duration: A text such as `"30m"`, seconds or a timedelta. By default, until it is resumed.
            note: Why, for whoever looks at `redrive status`.

        Raises:
            ConfigError: An argument is invalid, or names a handler or a stage that the config lacks.
            RedriveError: The directive cannot be stored, or it is stored and a member has not confirmed it.
        """
        return self._directive(ControlAction.PAUSE, handler, stage, duration, note)

    def resume(
        self,
        *,
        handler: str | None = None,
        stage: str | None = None,
        duration: Duration = None,
        note: str = "",
        breaker: bool = False,
    ) -> T:
        """Lift a pause. The other arguments and the errors are those of `pause`.

        Args:
            duration: If it is given, the pause comes back afterwards.
            breaker: Ignore the breakers for `duration`, and leave any pause as it is.
        """
        if breaker and duration is None:
            cure = (
                "Say how long to bypass the breaker, like 10m (--for), "
                "so that it is active again in the next outage."
            )
            raise config_error("", "breaker", f"needs a duration. {cure}")
        action = ControlAction.BYPASS if breaker else ControlAction.RESUME
        return self._directive(action, handler, stage, duration, note)

    def limit(
        self,
        rate: str | float | None,
        *,
        handler: str | None = None,
        stage: str | None = None,
        duration: Duration = None,
        note: str = "",
    ) -> T:
        """Limit each handler's messages in each process. Other arguments and errors are as for `pause`.

        Args:
            rate: A text such as `"50/s"`, or a number for each second. `"off"` or `None` lifts the limit.
                The config's own limits apply too.
        """
        return self._directive(ControlAction.LIMIT, handler, stage, duration, note, _per_second(rate))

    @abstractmethod
    def _now(self) -> float:
        """The time, in epoch seconds."""

    @abstractmethod
    def _give(self, directive: Directive) -> T:
        """Set the directive's author and sequence number, and pass it on."""

    def _directive(
        self,
        action: ControlAction,
        handler: str | None,
        stage: str | None,
        duration: Duration,
        note: str,
        rate: float | None = None,
    ) -> T:
        now = self._now()
        levels_of(self._config, [] if stage is None else [stage])  # This refuses an unknown stage.
        if len(note) > _MAX_NOTE:
            raise config_error("", "note", f"is too long. Write at most {_MAX_NOTE} characters.")
        directive = Directive(
            action=action,
            group=self._config.group,
            by="",
            at=int(now * 1000),
            id=uuid.uuid4().hex,
            sequence=1,
            handler=None if handler is None else self._handler_name(handler),
            stage=stage,
            until=None if duration is None else int((now + _seconds(duration)) * 1000),
            rate=rate,
            note=note.encode(errors="backslashreplace").decode(),
        )
        return self._give(directive)

    def _handler_name(self, given: str) -> str:
        handlers = handlers_of(self._config)
        names = {alias: name for name, each in handlers.items() for alias in (name, *each.aliases)}
        if given not in (names := names or {"default": "default"}):
            cure = suggestion(given, names) if handlers else "Give the service's config with -c."
            raise config_error("", "handler", f'"{given}" is not a handler of the config. {cure}')
        return names[given]


class DirectiveBuilder(Steering[Directive]):
    """Checks a request and returns its directive, without storing it."""

    def _now(self) -> float:
        return time.time()

    def _give(self, directive: Directive) -> Directive:
        return directive


def _seconds(duration: str | float | timedelta) -> float:
    try:
        seconds = to_seconds(duration)
    except ValueError as error:
        raise config_error("", "duration", str(error)) from None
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
