"""Implements `redrive pause`, `redrive resume` and `redrive limit`."""

from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from redrive.cli.incident.status import directive_fields
from redrive.cli.options import AsJson, Common, command
from redrive.cli.output import print_json, print_stderr
from redrive.core.model.errors import ConfigError
from redrive.core.util.text import printable

if TYPE_CHECKING:
    from redrive.config.model import Config
    from redrive.core.stored.control import Directive
    from redrive.ops.control.steering import DirectiveBuilder


@dataclass(frozen=True)
class DirectiveOptions:
    """The flags that say what a directive covers, for how long and why."""

    handler: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this handler. [default: all]")
    ] = None
    stage: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Only this stage: main, or a retry topic's suffix like retry-fast. [default: all]",
        ),
    ] = None
    duration: Annotated[
        str | None,
        typer.Option("--for", metavar="DURATION", help="End automatically after this long, like 30m."),
    ] = None
    note: Annotated[str, typer.Option(metavar="TEXT", help="Your reason, which `redrive status` shows.")] = ""

    def arguments(self) -> dict[str, Any]:
        """Return the flags as the keyword arguments of `Control`'s methods."""
        arguments: dict[str, Any] = {"duration": self.duration, "note": self.note}
        for name, values in {"handler": self.handler, "stage": self.stage}.items():
            if values and len(values) > 1:
                raise ConfigError(f"--{name}: is given more than once. Run the command once for each.")
            arguments[name] = values[0] if values else None
        return arguments


@command
def pause(common: Common, options: DirectiveOptions, as_json: AsJson = False) -> None:
    """Stop calling the handlers on every replica.

    Messages wait in Kafka, and do not use up their attempts. `redrive resume` ends the pause.

    \b
    Example:
      redrive pause --for 30m --note "database upgrade"
    """
    config = common.config()
    _give_and_report(config, _builder(config).pause(**options.arguments()), as_json)


@command
def resume(
    common: Common,
    options: DirectiveOptions,
    breaker: Annotated[
        bool,
        typer.Option(
            "--breaker", help="Bypass the circuit breakers instead of ending a pause. It needs --for."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """End a pause, or bypass the circuit breakers.

    \b
    Examples:
      redrive resume
      redrive resume --breaker --for 10m
    """
    config = common.config()
    _give_and_report(config, _builder(config).resume(breaker=breaker, **options.arguments()), as_json)


@command
def limit(
    rate: Annotated[
        str, typer.Argument(metavar="RATE", help="A rate like 50/s or 30/m, or off to remove the limit.")
    ],
    common: Common,
    options: DirectiveOptions,
    as_json: AsJson = False,
) -> None:
    """Limit how fast the running service handles messages.

    The limit applies separately to each handler in each process.

    \b
    Examples:
      redrive limit 50/s --for 1h
      redrive limit off
    """
    config = common.config()
    _give_and_report(config, _builder(config).limit(rate, **options.arguments()), as_json)


def _builder(config: "Config") -> "DirectiveBuilder":
    from redrive.ops.control.steering import DirectiveBuilder

    return DirectiveBuilder(config)


def _give_and_report(config: "Config", directive: "Directive", as_json: bool) -> None:
    from redrive.ops.base.context import OpsContext
    from redrive.ops.control.confirmation import await_confirmation
    from redrive.ops.control.stored_directive import StoredDirective

    with closing(OpsContext(config, None, None)) as context:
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
