"""Implements the `redrive retries` commands."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from redrive.cli.command import AS_JSON, option
from redrive.cli.filters import ConfirmOptions, FilterOptions
from redrive.cli.options import RevealOptions
from redrive.cli.output import print_json
from redrive.core.util.text import clipped
from redrive.core.util.units import format_time

if TYPE_CHECKING:
    from redrive.ops.reading.retries import Retry


@dataclass(frozen=True)
class RetryOptions(RevealOptions):
    """The flags that say which service's levels to use."""

    stage: list[str] | None = option(
        "NAME",
        "A level like retry-fast, or retry-waiting for the messages that wait behind an earlier one "
        "of their key. [default: all levels, and for list also retry-waiting]",
    )


def list_(options: RetryOptions, filtering: FilterOptions, as_json: bool = AS_JSON) -> None:
    """List the messages that are waiting for a retry, and those that wait behind them.

    \b
    Example:
      redrive retries list --stage retry-fast --limit 20
    """
    from redrive.cli.views import letter_fields, print_rows
    from redrive.ops.reading.blockers import Blockers
    from redrive.ops.reading.retries import waiting_retries
    from redrive.ops.selection.filters import Selection

    context = options.context()
    levels = context.levels(options.stage or (), with_waiting=True)
    selection = Selection(context, filtering.filters())
    selected = selection.apply(waiting_retries(context, levels, selection.ids))
    blockers = Blockers(context)
    retries = (context.shown(each.with_blocker(blockers)) for each in selected)
    if not as_json:
        print_rows(
            ["id", "due", "handler", "key", ">attempts", "error"], retries, _row, "No retries are waiting."
        )
        return
    for retry in retries:
        fields = letter_fields(retry)
        del fields["status"], fields["reason"]
        if not retry.envelope.failures:
            fields |= dict.fromkeys(("category", "error_type", "error_message", "failed_at"))
        print_json(
            fields | {"stage": retry.stage, "due": retry.due, "behind": retry.behind and retry.behind.id}
        )


def run_now(options: RetryOptions, confirmation: ConfirmOptions, filtering: FilterOptions) -> None:
    """Tell the running service to run waiting retries now.

    \b
    Example:
      redrive retries run-now --error 'Timeout*'
    """
    _send_command("run-now", "To run now", "ordered to run now", options, confirmation, filtering)


def dead_letter(options: RetryOptions, confirmation: ConfirmOptions, filtering: FilterOptions) -> None:
    """Tell the running service to move waiting retries to the DLQ.

    The messages that wait behind them then run, unless dlq.hold_key is set.

    \b
    Example:
      redrive retries dead-letter --where key=order-7
    """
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
    from redrive.ops.changes.commands import send_command
    from redrive.ops.changes.outcome import Consent
    from redrive.ops.selection.filters import Selection

    context = options.context()
    levels, selection = context.levels(options.stage or ()), Selection(context, filtering.filters())
    consent = Consent(
        confirmation.dry_run, confirmation.confirm(operation, "retry", "retries"), confirmation.note
    )
    confirmation.report(send_command(context, Action(action), levels, selection, consent), done)


def _row(retry: "Retry") -> list[object]:
    from redrive.ops.base.display import letter_key

    key, error = clipped(letter_key(retry), 40), clipped(retry.cause, 100) if retry.due else retry.cause
    return [
        retry.id,
        retry.due and format_time(retry.due),
        retry.handler,
        key,
        retry.envelope.attempts,
        error,
    ]
