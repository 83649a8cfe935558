"""Implements `redrive pause`, `redrive resume` and `redrive limit`."""

import time
from dataclasses import dataclass
from typing import Any

from redrive.cli.command import AS_JSON, argument, option, switch
from redrive.cli.incident.status import directive_fields
from redrive.cli.options import Common
from redrive.cli.output import print_json, print_stderr
from redrive.core.model.errors import ConfigError
from redrive.core.util.text import printable


@dataclass(frozen=True)
class DirectiveOptions:
    """The flags that say what a directive covers, for how long and why."""

    handler: list[str] | None = option("NAME", "Only this handler. [default: all]")
    stage: list[str] | None = option(
        "NAME", "Only this stage: main, or a retry topic's suffix like retry-fast. [default: all]"
    )
    duration: str | None = option("DURATION", "End automatically after this long, like 30m.", "--for")
    note: str = option("TEXT", "Your reason, which `redrive status` shows.", default="")

    def arguments(self) -> dict[str, Any]:
        """Return the flags as the keyword arguments of `Control`'s methods."""
        arguments: dict[str, Any] = {"duration": self.duration, "note": self.note}
        for name, values in {"handler": self.handler, "stage": self.stage}.items():
            if values and len(values) > 1:
                raise ConfigError(f"--{name}: is given more than once. Run the command once for each.")
            arguments[name] = values[0] if values else None
        return arguments


def pause(common: Common, options: DirectiveOptions, as_json: bool = AS_JSON) -> None:
    """Stop calling the handlers on every replica.

    Messages wait in Kafka, and do not use up their attempts. `redrive resume` ends the pause.

    \b
    Example:
      redrive pause --for 30m --note "database upgrade"
    """
    _give("pause", None, common, options, as_json)


def resume(
    common: Common,
    options: DirectiveOptions,
    breaker: bool = switch("Bypass the circuit breakers instead of ending a pause. It needs --for."),
    as_json: bool = AS_JSON,
) -> None:
    """End a pause, or bypass the circuit breakers.

    \b
    Examples:
      redrive resume
      redrive resume --breaker --for 10m
    """
    _give("bypass-breaker" if breaker else "resume", None, common, options, as_json)


def limit(
    common: Common,
    options: DirectiveOptions,
    rate: str = argument("RATE", "A rate like 50/s or 30/m, or off to remove the limit."),
    as_json: bool = AS_JSON,
) -> None:
    """Limit how fast the running service handles messages.

    The limit applies separately to each handler in each process.

    \b
    Examples:
      redrive limit 50/s --for 1h
      redrive limit off
    """
    _give("limit", rate, common, options, as_json)


def _give(action: str, rate: str | None, common: Common, options: DirectiveOptions, as_json: bool) -> None:
    from redrive.core.stored.control import ControlAction
    from redrive.ops.control import StoredDirective, await_confirmation, build_directive

    with common.context() as context:
        directive = build_directive(
            context.config, time.time(), ControlAction(action), rate, **options.arguments()
        )
        stored = StoredDirective(context, directive)
        for warning in stored.warnings():
            print_stderr(f"warning: {warning}")
        if not as_json:
            print(printable(str(stored.directive)), flush=True)
        replicas = await_confirmation(context, stored.directive)
    if as_json:
        print_json(
            directive_fields(stored.directive)
            | {"replicas": replicas, "total_rate": stored.total_rate(replicas)}
        )
    else:
        print(*map(printable, stored.effects(replicas)), sep="\n")
