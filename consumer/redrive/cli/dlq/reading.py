"""Implements the `redrive dlq` commands that only read."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from redrive.cli.dlq.options import DlqOptions
from redrive.cli.filters import DeadLetterFilterOptions
from redrive.cli.options import AsJson, command
from redrive.cli.output import print_json, print_stderr, progress
from redrive.core.util.text import format_count, printable


@command
def stats(options: DlqOptions, filtering: DeadLetterFilterOptions, as_json: AsJson = False) -> None:
    """Count dead letters by handler, category and error.

    \b
    Example:
      redrive dlq stats --since 2h
    """
    from redrive.cli.views import print_stats

    with options.dead_letters() as letters:
        print_stats(letters.stats(**filtering.filters()), as_json)


@command
def list_(options: DlqOptions, filtering: DeadLetterFilterOptions, as_json: AsJson = False) -> None:
    """List dead letters, one on each line.

    \b
    Examples:
      redrive dlq list --limit 20
      redrive dlq list --where key=order-7 --status all
    """
    from redrive.cli.views import letter_fields, letter_row, print_rows
    from redrive.ops.reading.snapshot import list_letters

    with options.context() as context:
        selected = map(context.shown, list_letters(context, filtering.filters()))
        if as_json:
            for letter in selected:
                print_json(letter_fields(letter))
        else:
            columns = ["id", "failed at", "status", "handler", "key", ">attempts", "error"]
            print_rows(columns, selected, letter_row, "No dead letters.")


@command
def show(
    options: DlqOptions,
    id: Annotated[str, typer.Argument(metavar="ID", help="An id from `dlq list`, like orders-dlq:0:17.")],
    as_json: AsJson = False,
) -> None:
    """Show one dead letter's payload, errors and stack trace.

    \b
    Example:
      redrive dlq show orders-dlq:0:17
    """
    from redrive.cli.views import print_letter
    from redrive.ops.history import entries_by_letter
    from redrive.ops.reading.blockers import Blockers
    from redrive.ops.reading.snapshot import read_letter

    with options.context() as context:
        letter = read_letter(context, id)
        behind = Blockers(context).count_behind(letter)
        progress.end()
        print_letter(context.shown(letter), entries_by_letter(context)(letter), behind, as_json)


@command
def export(
    options: DlqOptions,
    path: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A new file, or - for standard output. A name that ends in .gz is gzipped."
        ),
    ],
    filtering: DeadLetterFilterOptions,
) -> None:
    """Write dead letters to a file of JSON lines.

    \b
    Example:
      redrive dlq export letters.jsonl --since 2h
    """
    from redrive.core.stored.export import encode_line
    from redrive.ops.changes.export_files import write_export
    from redrive.ops.reading.snapshot import list_letters

    with options.context() as context:
        if context.config.redact:
            print_stderr(
                "warning: An export is not masked. It contains the data that redact hides, so keep it safe."
            )
        letters = list_letters(context, filtering.filters())
        if path == Path("-"):
            for letter in letters:
                print(encode_line(letter.stored))
            return
        written = write_export(path, letters)
    progress.end()
    print_stderr(f"Wrote {format_count(written, 'dead letter')} to {path}.")


@command
def history(
    options: DlqOptions,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Only actions since this time, like 2h, 2026-01-31 or 2026-01-31T14:00Z."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List who replayed, discarded, purged or paused what, and when."""
    from redrive.cli.views import history_row, print_rows

    with options.dead_letters() as letters:
        items = letters.history(since=since)
    if as_json:
        for item in items:
            print_json(asdict(item))
    else:
        columns = ["when", "who", "action", ">records", "what", "note"]
        print_rows(columns, items, history_row, "No actions are recorded.")


@command
def explain(options: DlqOptions, filtering: DeadLetterFilterOptions, as_json: AsJson = False) -> None:
    """Show what the dead letters of each cause have in common.

    A cause is a group of similar errors. The command says when each cause began, and how its dead letters
    differ from the other records of the source topic.

    \b
    Example:
      redrive dlq explain --since 2h
    """
    from redrive.ops.explain.explainer import explanation_sentences

    with options.dead_letters() as letters:
        explanations = letters.explain(**filtering.filters())
    progress.end()
    if not explanations:
        print_stderr("No dead letters.")
    for each in explanations:
        if as_json:
            print_json(asdict(each))
        else:
            print(printable(f"{each.pattern}  (cause {each.cause})"))
            print(*(f"  {printable(line)}" for line in explanation_sentences(each)), "", sep="\n")
