"""Declares the `redrive demo` command. The demo itself is imported only when the command runs."""

from typing import Annotated

import typer

from redrive.cli.options import command


@command
def demo(
    console: Annotated[bool, typer.Option("--console", help="Keep running, with the web console.")] = False,
) -> None:
    """Watch sample events climb a ladder, with no Kafka needed."""
    from redrive.cli.demo.run import run_demo

    run_demo(with_console=console)
