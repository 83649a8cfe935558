"""Implements `redrive pause`, `redrive resume` and `redrive limit`."""

import time
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from redrive.cli.incident.status import order_fields
from redrive.cli.options import AsJson, Common, command
from redrive.cli.output import format_count, print_json, print_stderr
from redrive.core.model.errors import ConfigError
from redrive.core.util.text import printable

if TYPE_CHECKING:
    from redrive.config.model import Config
    from redrive.core.stored.control import ControlOrder
    from redrive.ops.control.steering import Steering


@dataclass(frozen=True)
class OrderOptions:
    """The flags that say what an order covers, for how long and why."""

    handler: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this handler. [default: all]")
    ] = None
    stage: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only main, or one level's suffix. [default: all]"),
    ] = None
    duration: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="End by itself after this long, like 30m.")
    ] = None
    note: Annotated[str, typer.Option(metavar="TEXT", help="Why. `redrive status` shows it.")] = ""

    def arguments(self) -> dict[str, Any]:
        """Return the flags as the keyword arguments of `Control`'s methods."""
        arguments: dict[str, Any] = {"duration": self.duration, "note": self.note}
        for name, values in {"handler": self.handler, "stage": self.stage}.items():
            if values and len(values) > 1:
                raise ConfigError(f"--{name}: is given more than once. Run the command once for each.")
            arguments[name] = values[0] if values else None
        return arguments


@command
def pause(common: Common, options: OrderOptions, as_json: AsJson = False) -> None:
    """Stop calling the handlers, on every replica. Records wait, and spend no attempts."""
    _steering(common.config(), as_json).pause(**options.arguments())


@command
def resume(
    common: Common,
    options: OrderOptions,
    breaker: Annotated[
        bool, typer.Option("--breaker", help="Let records past the breakers instead. It needs --for.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Lift a pause, or let records past a breaker."""
    _steering(common.config(), as_json).resume(breaker=breaker, **options.arguments())


@command
def limit(
    rate: Annotated[str, typer.Argument(metavar="RATE", help="Like 50/s or 30/m, or off.")],
    common: Common,
    options: OrderOptions,
    as_json: AsJson = False,
) -> None:
    """Limit the messages that each process gives to each handler."""
    _steering(common.config(), as_json).limit(rate, **options.arguments())


def _steering(config: "Config", as_json: bool) -> "Steering[None]":
    from redrive.ops.control.steering import Steering

    class CommandSteering(Steering[None]):
        def _now(self) -> float:
            return time.time()

        def _give(self, order: "ControlOrder") -> None:
            _give_and_report(config, order, as_json)

    return CommandSteering(config)


def _give_and_report(config: "Config", order: "ControlOrder", as_json: bool) -> None:
    from redrive.config.plan import plan_of
    from redrive.core.util.units import format_rate
    from redrive.ops.context import OpsContext
    from redrive.ops.control.api import store_order, warnings_for
    from redrive.ops.control.confirmation import await_confirmation
    from redrive.ops.control.order_reader import OrderReader

    with closing(OpsContext(config, None, None)) as context:
        earlier = OrderReader(context).read()
        before = earlier.live(time.time())
        order = store_order(context, order, earlier)
        for warning in warnings_for(config, order):
            print_stderr(f"warning: {warning}")
        if not as_json:
            print(printable(str(order)), flush=True)
        replicas = await_confirmation(context, order)
    handlers = 1 if order.handler else len(plan_of(config).policies)
    total = order.rate and order.rate * handlers * replicas
    if as_json:
        print_json(order_fields(order) | {"replicas": replicas, "total_rate": total})
        return
    confirmed = f"Confirmed by {format_count(replicas, 'replica')}."
    print(confirmed if replicas else "No replica is running. Each will obey the order when it starts.")
    if total:
        each = f" and each of {handlers} handlers" if handlers > 1 else ""
        print(f"The limit is for each process{each}, so the total is {format_rate(total)}.")
    for other in before:
        print(printable(f"{'It replaces' if order.replaces(other) else 'Also in force'}: {other}"))
