"""Implements `redrive status`."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from redrive.cli.options import AsJson, Common, command
from redrive.cli.output import console, format_count, print_json, print_table, progress, table
from redrive.core.util.text import printable

if TYPE_CHECKING:
    from redrive.core.stored.control import ControlOrder
    from redrive.ops.status import LadderStatus

_COLUMNS = [
    "stage",
    "retries",
    ">members",
    ">lag",
    ">waiting",
    ">overdue",
    "next due",
    ">held",
    ">in/s",
    ">out/s",
]
_CAUSES = {
    "pause": "is paused",
    "breaker": "is held by its breaker",
    "shared-limit": "is held by the shared limit",
}
_WATCH_INTERVAL = 2.0


@command
def status(
    common: Common,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date until Ctrl-C.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show each stage's backlog, what holds it, and whether it is shrinking."""
    from rich.console import Group
    from rich.live import Live

    from redrive.ops.context import OpsContext
    from redrive.ops.status import StatusReader

    reader, screen = StatusReader(OpsContext(common.config(), None, None if watch else progress)), console()
    with Live(console=screen, auto_refresh=False) as live:
        while True:
            found, removed = reader.read(), reader.removed_levels()
            progress.end()
            lines = ["", *map(printable, [*_summary(found), *map(str, removed)])]
            if as_json:
                for fields in _json_lines(found):
                    print_json(fields)
                for level in removed:
                    print_json({"stage": "removed", **asdict(level)})
            elif watch and screen.is_terminal:
                live.update(Group(table(_COLUMNS, _rows(found)), *lines), refresh=True)
            else:
                print_table(_COLUMNS, _rows(found))
                print(*lines, sep="\n", flush=True)
            if not watch:
                return
            time.sleep(_WATCH_INTERVAL)


def order_fields(order: "ControlOrder") -> dict[str, Any]:
    """Return an order's fields for `--json`."""
    from redrive.core.util.units import to_datetime

    fields = {name: getattr(order, name) for name in ("action", "handler", "stage", "rate", "by", "note")}
    return fields | {"at": to_datetime(order.at), "until": order.until and to_datetime(order.until)}


def _json_lines(found: "LadderStatus") -> Iterator[dict[str, Any]]:
    for level, stage in enumerate(found.stages):
        orders = [order_fields(order) for order in found.orders if order.stage in (None, stage.stage)]
        whole = {} if level else {"backlog_gone": found.backlog_gone(time.time())}
        yield asdict(stage) | {"orders": orders} | whole
    yield {"stage": "dlq", "pending": found.pending, "oldest": found.oldest}


def _rows(found: "LadderStatus") -> list[list[object]]:
    from redrive.core.util.units import format_relative

    rows: list[list[object]] = [
        [
            f"├▶ {each.stage}" if level else each.stage,
            each.schedule,
            each.members,
            each.lag,
            each.waiting,
            each.overdue,
            each.next_due and format_relative(each.next_due, time.time()),
            each.held,
            _rate(each.rate_in or 0),
            _rate(each.rate_out),
        ]
        for level, each in enumerate(found.stages)
    ]
    oldest = f", oldest {format_relative(found.oldest, time.time())}" if found.oldest else ""
    return [*rows, ["└▶ dlq", f"{found.pending:,} pending{oldest}", *[""] * (len(_COLUMNS) - 2)]]


def _rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 10 else f"{per_second:.2g}"


def _summary(found: "LadderStatus") -> Iterator[str]:
    """Yield a sentence for each order and hold, and then the estimates."""
    from redrive.core.util.units import format_relative

    now = time.time()
    yield from map(str, found.orders)
    yield from _holds(found)
    if in_place := found.stages[0].in_place:
        count = format_count(in_place, "message")
        yield f"Retrying in place: {count}. See redrive retries list --stage main."
    if (gone := found.backlog_gone(now)) is None:
        yield "The backlog is not shrinking."
    elif gone.timestamp() > now + 1:
        yield f"If the calls succeed, the backlog is gone {format_relative(gone, now)}."
    else:
        yield "There is no backlog."
    if first := found.first_dead_letter:
        when = format_relative(first, now) if first.timestamp() > now + 1 else "now"
        yield f"If they keep failing, the first waiting record is dead-lettered {when}."


def _holds(found: "LadderStatus") -> Iterator[str]:
    stages = defaultdict[tuple[str, str], dict[str, int]](dict)
    for stage in found.stages:
        for hold in stage.holds:
            stages[hold.handler, hold.cause][stage.stage] = hold.replicas
    for (handler, cause), replicas in stages.items():
        where = "every stage" if len(replicas) == len(found.stages) else ", ".join(replicas)
        count = format_count(max(replicas.values()), "replica")
        yield f"The handler {handler} {_CAUSES.get(cause, f'is held ({cause})')} on {where}, in {count}."
    if not stages and any(stage.members != 0 for stage in found.stages):
        yield "No breaker is open, and nothing is held."
