"""Implements `redrive find`."""

from dataclasses import asdict
from typing import Annotated

import typer

from redrive.cli.filters import parse_where_flags
from redrive.cli.options import AsJson, RevealOptions, command
from redrive.cli.output import print_json, print_stderr, progress
from redrive.core.util.text import clipped, printable
from redrive.core.util.units import format_time


@command
def find(
    options: RevealOptions,
    where: Annotated[
        list[str],
        typer.Option(
            metavar="SELECTOR=GLOB",
            help="The key, header or payload field to match, like key=order-7 or value.vendor.id=7.",
        ),
    ],
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Only messages produced since this time, like 2h, 2026-01-31 or 2026-01-31T14:00Z.",
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only messages produced before this time.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find a message, and show what has happened to it.

    This searches the source topics, the retry topics and the dead-letter topic.

    \b
    Example:
      redrive find --where key=order-7 --since 2h
    """
    from redrive.ops.find import search
    from redrive.ops.find.events import nothing_found

    found = 0
    with options.context() as context:
        stage_width = max(map(len, context.names.stages))
        # A table would have to wait for its last row, and a search can go on long after its first.
        for event in search.find(context, parse_where_flags(where), since, until):
            progress.end()
            found += 1
            if as_json:
                print_json(asdict(event))
                continue
            cells = [format_time(event.at), event.origin, clipped(event.key, 40)]
            cells += [event.stage.ljust(stage_width), event.state.ljust(10)]
            handler = f"{event.handler}: " if event.handler and context.config.handlers else ""
            letter = f" (id {event.id})" if event.state in ("dead", "waiting") else ""
            print(
                printable("  ".join([*cells, f"{handler}{clipped(event.detail, 300)}{letter}"])), flush=True
            )
    if not found:
        progress.end()
        print_stderr(nothing_found(has_period=bool(since or until)))
