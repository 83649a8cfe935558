"""Tables for people and JSON for scripts. Whatever a record holds is printed as text."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from redrive.core.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table


def console() -> "Console":
    from rich.console import Console

    # Piped, a line is never folded, so that grep finds it whole.
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """A column whose name begins with `>` is aligned right."""
    from rich.table import Table
    from rich.text import Text

    built = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        built.add_column(
            column.lstrip(">"), justify="right" if column.startswith(">") else "left", overflow="fold"
        )
    for row in rows:
        built.add_row(*(cell if isinstance(cell, Text) else Text(_cell(cell)) for cell in row))
    return built


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    screen = console()
    with screen.capture() as captured:
        screen.print(table(columns, rows))
    # Rich pads the last column too.
    for line in captured.get().splitlines():
        print(line.rstrip(" "))
    sys.stdout.flush()


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps(fields, default=str))


def say(text: str) -> None:
    """For the person, not for the pipe."""
    print(printable(text, keep="\n"), file=sys.stderr, flush=True)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))
