"""Implements the `redrive dlq` commands on top of `DeadLetters`."""

import signal
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from redrive.cli.filters import ConfirmOptions, DeadLetterFilterOptions
from redrive.cli.options import AsJson, Common, command
from redrive.cli.output import format_count, print_json, print_stderr, progress

if TYPE_CHECKING:
    from redrive.ops.dlq.api import DeadLetters

app = typer.Typer(help="Look at dead letters, and act on them.", no_args_is_help=True, rich_markup_mode=None)


@dataclass(frozen=True)
class DlqOptions(Common):
    """The flags that say which service's or topic's dead letters to use."""

    dlq_topic: Annotated[
        str | None, typer.Option(metavar="TOPIC", help="Read this topic, which may be another system's DLQ.")
    ] = None

    def dead_letters(self) -> "DeadLetters":
        """Create the `DeadLetters` for these flags. The caller closes it."""
        from redrive.ops.dlq.api import DeadLetters

        # Another system's DLQ can be read without a config, but its ledger entries still need a group name.
        defaults = {"group": "redrive", "topics": ["none"]} if self.dlq_topic else {}
        return DeadLetters(self.config(None, None, **defaults), dlq_topic=self.dlq_topic, progress=progress)


@app.command()
@command
def stats(options: DlqOptions, filtering: DeadLetterFilterOptions, as_json: AsJson = False) -> None:
    """Count dead letters by handler, category and error."""
    from redrive.cli.views import print_stats

    with options.dead_letters() as letters:
        print_stats(letters.stats(**filtering.filters()), as_json)


@app.command("list")
@command
def list_(options: DlqOptions, filtering: DeadLetterFilterOptions, as_json: AsJson = False) -> None:
    """List dead letters."""
    from redrive.cli.views import letter_fields, letter_row, print_rows

    with options.dead_letters() as letters:
        selected = letters.list(**filtering.filters())
        if as_json:
            for letter in selected:
                print_json(letter_fields(letter))
        else:
            columns = ["id", "failed at", "status", "handler", "key", ">attempts", "error"]
            print_rows(columns, selected, letter_row, "No dead letters.")


@app.command()
@command
def show(
    options: DlqOptions, id: Annotated[str, typer.Argument(metavar="ID")], as_json: AsJson = False
) -> None:
    """Show one dead letter in full."""
    from redrive.cli.views import print_letter

    with options.dead_letters() as letters:
        letter = letters.show(id)
        print_letter(letter, letters._ledger_entries(letter), as_json)


@app.command()
@command
def replay(
    options: DlqOptions,
    confirmation: ConfirmOptions,
    filtering: DeadLetterFilterOptions,
    rate: Annotated[str | None, typer.Option(metavar="RATE", help="At most this fast, like 200/s.")] = None,
    batch_size: Annotated[int, typer.Option(metavar="N", help="The most that a kill can send twice.")] = 500,
    to_level: Annotated[
        int | None, typer.Option(metavar="N", help="The level to run on. [default: 1]")
    ] = None,
    to_handler: Annotated[str | None, typer.Option(metavar="NAME", help="Another handler.")] = None,
    to_topic: Annotated[str | None, typer.Option(metavar="TOPIC", help="Write plain records there.")] = None,
    max_replays: Annotated[
        int, typer.Option(metavar="N", help="Hold back what was replayed this often.")
    ] = 3,
    transform: Annotated[
        str | None,
        typer.Option(metavar="MODULE:FUNCTION", help="Takes a DeadLetter; returns the new payload."),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Tell how many succeed and how many come back.")
    ] = False,
    replay_group: Annotated[
        str | None, typer.Option(metavar="GROUP", help="[default: GROUP-dlq-replay]")
    ] = None,
) -> None:
    """Give dead letters a fresh ladder."""
    # Treat SIGTERM like Ctrl-C, so that the records already sent are marked before the process ends.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with options.dead_letters() as letters:
        outcome = letters.replay(
            rate=rate,
            batch_size=batch_size,
            to_level=to_level,
            to_handler=to_handler,
            to_topic=to_topic,
            max_replays=max_replays,
            transform=transform,
            wait=wait,
            replay_group=replay_group,
            dry_run=confirmation.dry_run,
            confirm=confirmation.confirm("To replay"),
            **filtering.filters(),
        )
    confirmation.report(outcome, "replayed")


@app.command()
@command
def discard(options: DlqOptions, confirmation: ConfirmOptions, filtering: DeadLetterFilterOptions) -> None:
    """Mark dead letters as dealt with. They stay in the log."""
    confirm = confirmation.confirm("To discard")
    with options.dead_letters() as letters:
        outcome = letters.discard(dry_run=confirmation.dry_run, confirm=confirm, **filtering.filters())
    confirmation.report(outcome, "discarded")


@app.command()
@command
def purge(options: DlqOptions, confirmation: ConfirmOptions, filtering: DeadLetterFilterOptions) -> None:
    """Delete what the filters select, pending or not. Without filters: what is not pending."""
    confirm = confirmation.confirm("To delete for good")
    with options.dead_letters() as letters:
        outcome = letters.purge(dry_run=confirmation.dry_run, confirm=confirm, **filtering.filters())
    confirmation.report(outcome, "deleted")


@app.command()
@command
def export(
    options: DlqOptions,
    path: Annotated[
        Path, typer.Argument(metavar="FILE", help="A new file, gzipped if it ends in .gz; - is stdout.")
    ],
    filtering: DeadLetterFilterOptions,
) -> None:
    """Write dead letters to a file of JSON lines."""
    from redrive.core.stored.export import encode_line

    with options.dead_letters() as letters:
        if path == Path("-"):
            for letter in letters.list(**filtering.filters()):
                print(encode_line(letter._stored))
            return
        written = letters.export(path, **filtering.filters())
    progress.end()
    print_stderr(f"Wrote {format_count(written, 'dead letter')} to {path}.")


@app.command("import")
@command
def import_(
    options: DlqOptions,
    confirmation: ConfirmOptions,
    path: Annotated[Path, typer.Argument(metavar="FILE", help="- is stdin.")],
) -> None:
    """Add an export file's records to the DLQ, as pending."""
    file, confirm = None if path == Path("-") else path, confirmation.confirm("To import")
    with options.dead_letters() as letters:
        outcome = letters.import_(file, dry_run=confirmation.dry_run, confirm=confirm)
    confirmation.report(outcome, "imported")
