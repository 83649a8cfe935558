"""Implements the `redrive dlq` commands that change dead letters."""

import signal
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from redrive.cli.dlq.options import DlqOptions
from redrive.cli.filters import ConfirmOptions, DeadLetterFilterOptions, is_yes
from redrive.cli.options import command
from redrive.cli.output import print_stderr, progress

if TYPE_CHECKING:
    from redrive.ops.changes.outcome import Outcome


@command
def replay(
    options: DlqOptions,
    confirmation: ConfirmOptions,
    filtering: DeadLetterFilterOptions,
    rate: Annotated[
        str | None, typer.Option(metavar="RATE", help="Send at most this fast, like 200/s.")
    ] = None,
    batch_size: Annotated[
        int,
        typer.Option(
            metavar="N",
            help="Record progress after every N messages. If the replay is killed, "
            "one batch may be sent twice.",
        ),
    ] = 500,
    to_level: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Send the messages to this retry level. Under strict order, only the oldest of each key.",
        ),
    ] = None,
    to_handler: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Give the messages to this handler instead of the one that failed."
        ),
    ] = None,
    to_topic: Annotated[
        str | None,
        typer.Option(
            metavar="TOPIC", help="Write the original records to this topic instead of a retry topic."
        ),
    ] = None,
    max_replays: Annotated[
        int, typer.Option(metavar="N", help="Skip messages that have already been replayed N times.")
    ] = 3,
    transform: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FUNCTION",
            help="Change each payload with this function. It takes a DeadLetter and returns the new payload.",
        ),
    ] = None,
    wait: Annotated[
        bool,
        typer.Option(
            "--wait",
            help="Wait for the service, and report how many succeeded and how many returned to the DLQ.",
        ),
    ] = False,
    replay_group: Annotated[
        str | None,
        typer.Option(
            metavar="GROUP", help="The consumer group that the replay joins. [default: GROUP-dlq-replay]"
        ),
    ] = None,
    canary: Annotated[
        bool,
        typer.Option(
            "--canary",
            help="Send in steps of 10, 100, 1,000 and then the rest. Stop if too many fail in a step.",
        ),
    ] = False,
    max_failed: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE", help="Stop the canary if more than this share of a step fails. [default: 20%]"
        ),
    ] = None,
    canary_timeout: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="Stop the canary if a step takes longer than this. [default: 2m]"
        ),
    ] = None,
    skip_superseded: Annotated[
        bool,
        typer.Option(
            "--skip-superseded", help="Skip dead letters whose key has a newer record in the source topic."
        ),
    ] = False,
    no_check_superseded: Annotated[
        bool,
        typer.Option(
            "--no-check-superseded",
            help="Do not search the source topic for newer records. Under strict order, this also sends "
            "dead letters that may undo newer messages of their key.",
        ),
    ] = False,
) -> None:
    """Send dead letters to their handler again.

    The messages go to a retry topic, and get all their attempts again. The command shows a preview and asks
    before it sends anything. Without filters it takes every pending dead letter.

    \b
    Examples:
      redrive dlq replay --dry-run
      redrive dlq replay --error 'Timeout*' --since 2h --wait
      redrive dlq replay --canary --rate 200/s
    """
    # Treat SIGTERM like Ctrl-C, so that the records already sent are marked before the process ends.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with options.dead_letters() as letters:
        run = partial(
            letters.replay,
            rate=rate,
            batch_size=batch_size,
            to_level=to_level,
            to_handler=to_handler,
            to_topic=to_topic,
            max_replays=max_replays,
            transform=transform,
            wait=wait,
            replay_group=replay_group,
            canary=canary,
            max_failed=max_failed,
            canary_timeout=canary_timeout,
            skip_superseded=skip_superseded,
            **confirmation.arguments("To replay"),
            **filtering.filters(),
        )
        sends_all = False

        def confirm(outcome: "Outcome") -> bool:
            nonlocal sends_all
            sends_all = not (confirmation.yes or confirmation.dry_run) and _wants_superseded(outcome)
            return not sends_all and confirmation.confirm("To replay")(outcome)

        outcome = run(check_superseded=not no_check_superseded, confirm=confirm)
        if sends_all:
            outcome = run(check_superseded=False)
    confirmation.report(outcome, "replayed")


def _wants_superseded(outcome: "Outcome") -> bool:
    """On a terminal, ask whether to send the dead letters that could undo newer work."""
    if not outcome.maybe_superseded or sys.stdin.closed or not sys.stdin.isatty():
        return False
    progress.end()
    print_stderr(
        f"{outcome.maybe_superseded:,} of the dead letters would stay pending, because the service has gone "
        "on to a newer message of their key, or may have. Sending them can undo that newer work."
    )
    print_stderr("Send them too? [y/N]")
    return is_yes(sys.stdin.readline())


@command
def discard(options: DlqOptions, confirmation: ConfirmOptions, filtering: DeadLetterFilterOptions) -> None:
    """Mark dead letters as discarded, without deleting them.

    They stop counting as pending. `redrive dlq replay --status discarded` can still replay them.

    \b
    Example:
      redrive dlq discard orders-dlq:0:17 --note "a test order"
    """
    with options.dead_letters() as letters:
        outcome = letters.discard(**confirmation.arguments("To discard"), **filtering.filters())
    confirmation.report(outcome, "discarded")


@command
def purge(options: DlqOptions, confirmation: ConfirmOptions, filtering: DeadLetterFilterOptions) -> None:
    """Delete dead letters from Kafka permanently.

    This deletes the replayed and discarded dead letters that match, and those before them. Pending ones are
    deleted only with --status pending or --status all.

    \b
    Example:
      redrive dlq purge --older-than 30d --dry-run
    """
    with options.dead_letters() as letters:
        outcome = letters.purge(**confirmation.arguments("To delete permanently"), **filtering.filters())
    confirmation.report(outcome, "deleted")


@command
def import_(
    options: DlqOptions,
    confirmation: ConfirmOptions,
    path: Annotated[
        Path, typer.Argument(metavar="FILE", help="A file from `dlq export`, or - for standard input.")
    ],
) -> None:
    """Add the records of an export file as pending dead letters.

    \b
    Example:
      redrive dlq import letters.jsonl
    """
    file = None if path == Path("-") else path
    with options.dead_letters() as letters:
        outcome = letters.import_(file, **confirmation.arguments("To import"))
    confirmation.report(outcome, "imported")
