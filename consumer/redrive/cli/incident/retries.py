"""Implements the `redrive retries` commands."""

from dataclasses import dataclass

from redrive.cli.command import AS_JSON, option
from redrive.cli.filters import ConfirmOptions, FilterOptions
from redrive.cli.options import RevealOptions

_WORDS = {
    "run-now": ("To run now", "ordered to run now"),
    "dead-letter": ("To dead-letter", "ordered to the DLQ"),
}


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
    from redrive.cli.views import print_retries

    print_retries(options.context(), options.stage or (), filtering.filters(), as_json)


def run_now(options: RetryOptions, confirmation: ConfirmOptions, filtering: FilterOptions) -> None:
    """Tell the running service to run waiting retries now.

    \b
    Example:
      redrive retries run-now --error 'Timeout*'
    """
    _send_command("run-now", options, confirmation, filtering)


def dead_letter(options: RetryOptions, confirmation: ConfirmOptions, filtering: FilterOptions) -> None:
    """Tell the running service to move waiting retries to the DLQ.

    The messages that wait behind them then run, unless dlq.hold_key is set.

    \b
    Example:
      redrive retries dead-letter --where key=order-7
    """
    _send_command("dead-letter", options, confirmation, filtering)


def _send_command(
    action: str, options: RetryOptions, confirmation: ConfirmOptions, filtering: FilterOptions
) -> None:
    from redrive.core.stored.ledger import Action
    from redrive.ops.changes.commands import send_command
    from redrive.ops.changes.outcome import Consent
    from redrive.ops.selection.filters import Selection

    context = options.context()
    levels, selection = context.levels(options.stage or ()), Selection(context, filtering.filters())
    headline, done = _WORDS[action]
    consent = Consent(**confirmation.arguments(headline, "retry", "retries"))
    confirmation.report(send_command(context, Action(action), levels, selection, consent), done)
