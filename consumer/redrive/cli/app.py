"""Registers all commands with the Typer application."""

from typing import Annotated

import typer

from redrive.cli import check, console, produce, serve, topics
from redrive.cli.dlq import changing, reading, trial
from redrive.cli.incident import control, find, retries, status

dlq = typer.Typer(
    help="Inspect, replay or discard dead letters.\n\nA dead letter is a message that Redrive gave "
    "up on and wrote to the dead-letter topic (DLQ). It is pending until you replay or discard it.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
dlq.command()(reading.stats)
dlq.command("list")(reading.list_)
dlq.command()(reading.show)
dlq.command()(reading.explain)
dlq.command("try")(trial.try_)
dlq.command()(changing.replay)
dlq.command()(changing.discard)
dlq.command()(changing.purge)
dlq.command()(reading.history)
dlq.command()(reading.export)
dlq.command("import")(changing.import_)

app = typer.Typer(
    help="Run Kafka consumers that retry failed messages, "
    "and keep those that still fail in a dead-letter topic (DLQ) until you replay them.",
    epilog="To try Redrive without Kafka, run `redrive demo`. For a command's flags and examples, "
    "run `redrive COMMAND --help`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(serve.demo)
app.command()(serve.dev)
app.command()(serve.run)
app.command()(check.check)
app.command()(produce.produce)
app.add_typer(topics.app, name="topics")
app.command()(status.status)
app.command()(find.find)
app.command()(control.pause)
app.command()(control.resume)
app.command()(control.limit)
app.add_typer(retries.app, name="retries")
app.add_typer(dlq, name="dlq")
app.command()(console.console)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"redrive {version('redrive')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Declare the top-level options, which Typer reads from this signature."""
