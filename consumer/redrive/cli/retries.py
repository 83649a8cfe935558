"""Implements the `redrive retries` commands and `redrive status`."""

import time
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from redrive.cli.filters import ConfirmOptions, FilterOptions
from redrive.cli.options import AsJson, Common, command
from redrive.cli.output import console, print_json, print_table, progress, table
from redrive.core.util.text import clipped

if TYPE_CHECKING:
    from redrive.ops.context import OpsContext
    from redrive.ops.retries import Retry
    from redrive.ops.status import LadderStatus

app = typer.Typer(
    help="Look at waiting retries, and act on them.", no_args_is_help=True, rich_markup_mode=None
)

_STATUS_COLUMNS = ["stage", "retries", ">members", ">lag", ">waiting", ">overdue", "next due"]
_WATCH_INTERVAL = 2.0


@dataclass(frozen=True)
class RetryOptions(Common):
    """The flags that say which service's levels to use."""

    stage: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A level's topic suffix. [default: all]")
    ] = None

    def context(self) -> tuple["OpsContext", list[int]]:
        """Return the service's context, and the numbers of the levels that `--stage` selects."""
        from redrive.ops.context import OpsContext

        context = OpsContext(self.config(), None, progress)
        return context, context.levels(self.stage or ())


@app.command("list")
@command
def list_(options: RetryOptions, filtering: FilterOptions, as_json: AsJson = False) -> None:
    """List the retries that have yet to run."""
    from redrive.cli.views import letter_fields, print_rows
    from redrive.ops.dlq.selection import Selection
    from redrive.ops.retries import waiting_retries

    context, levels = options.context()
    retries = Selection(context.config, filtering.filters()).apply(waiting_retries(context, levels))
    if not as_json:
        print_rows(["id", "due", "handler", "key", ">attempts", "error"], retries, _row, "No retries wait.")
        return
    for retry in retries:
        fields = letter_fields(retry)
        del fields["status"], fields["reason"]
        print_json(fields | {"stage": retry.stage, "due": retry.due})


@app.command("run-now")
@command
def run_now(options: RetryOptions, confirmation: ConfirmOptions, filtering: FilterOptions) -> None:
    """Have the running service try waiting retries at once."""
    _send_command("run-now", "To run now", "ordered to run now", options, confirmation, filtering)


@app.command("dead-letter")
@command
def dead_letter(options: RetryOptions, confirmation: ConfirmOptions, filtering: FilterOptions) -> None:
    """Have the running service send waiting retries to the DLQ."""
    _send_command("dead-letter", "To dead-letter", "ordered to the DLQ", options, confirmation, filtering)


def _send_command(
    action: str,
    operation: str,
    done: str,
    options: RetryOptions,
    confirmation: ConfirmOptions,
    filtering: FilterOptions,
) -> None:
    from redrive.core.stored.ledger import Action
    from redrive.ops.dlq.selection import Selection
    from redrive.ops.outcome import Consent
    from redrive.ops.retries import send_command

    context, levels = options.context()
    consent = Consent(confirmation.dry_run, confirmation.confirm(operation, "retry", "retries"))
    confirmation.report(
        send_command(
            context, Action(action), levels, Selection(context.config, filtering.filters()), consent
        ),
        done,
    )


def _row(retry: "Retry") -> list[object]:
    from redrive.core.util.units import format_time
    from redrive.ops.dlq.display import bytes_text, error_line

    key, error = clipped(bytes_text(retry._record.key), 40), clipped(error_line(retry), 100)
    return [retry.id, format_time(retry.due), retry.handler, key, retry.attempts, error]


@command
def status(
    common: Common,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date until Ctrl-C.")] = False,
    as_json: AsJson = False,
) -> None:
    """Draw the ladder: each stage's backlog, and the DLQ."""
    from rich.console import Group
    from rich.live import Live

    from redrive.ops.context import OpsContext
    from redrive.ops.status import StatusReader

    status_reader, screen = (
        StatusReader(OpsContext(common.config(), None, None if watch else progress)),
        console(),
    )
    with Live(console=screen, auto_refresh=False) as live:
        while True:
            found, removed = status_reader.read(), status_reader.removed_levels()
            progress.end()
            if as_json:
                for stage in found.stages:
                    print_json(asdict(stage))
                print_json({"stage": "dlq", "pending": found.pending, "oldest": found.oldest})
                for level in removed:
                    print_json({"stage": "removed", **asdict(level)})
            elif watch and screen.is_terminal:
                live.update(
                    Group(table(_STATUS_COLUMNS, _status_rows(found)), *map(str, removed)), refresh=True
                )
            else:
                print_table(_STATUS_COLUMNS, _status_rows(found))
                for level in removed:
                    print(level, flush=True)
            if not watch:
                return
            time.sleep(_WATCH_INTERVAL)


def _status_rows(found: "LadderStatus") -> list[list[object]]:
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
        ]
        for level, each in enumerate(found.stages)
    ]
    oldest = f", oldest {format_relative(found.oldest, time.time())}" if found.oldest else ""
    return [*rows, ["└▶ dlq", f"{found.pending:,} pending{oldest}", "", "", "", "", ""]]
