"""Prints tables, JSON and progress. Record contents are never interpreted as markup or escape codes."""

import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from redrive.core.util.exact_json import dump_line
from redrive.core.util.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table


def console() -> "Console":
    """Return a Rich console for stdout, with markup and highlighting turned off."""
    from rich.console import Console

    # When the output is piped, lines are not wrapped, so that grep sees each row whole.
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, header: bool = True) -> "Table":
    """Build a Rich table. A column whose name starts with `>` is right-aligned."""
    from rich.table import Table
    from rich.text import Text

    built = Table(box=None, pad_edge=False, header_style="bold", show_header=header)
    for column in columns:
        built.add_column(
            Text(printable(column.lstrip(">"))),
            justify="right" if column.startswith(">") else "left",
            overflow="fold",
        )
    for row in rows:
        built.add_row(*(cell if isinstance(cell, Text) else Text(_cell(cell)) for cell in row))
    return built


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, header: bool = True) -> None:
    """Print a table on stdout. The arguments are those of `table`."""
    screen = console()
    with screen.capture() as captured:
        screen.print(table(columns, rows, header=header))
    # Rich pads the last column too, so remove the trailing spaces.
    for line in captured.get().splitlines():
        print(line.rstrip(" "))
    sys.stdout.flush()


def print_json(fields: dict[str, Any]) -> None:
    """Print one JSON object as a line on stdout, with datetimes in ISO format."""
    print(dump_line(fields, _json_text), flush=True)


def _json_text(value: object) -> str:
    return value.isoformat(timespec="milliseconds") if isinstance(value, datetime) else str(value)


def print_stderr(text: str) -> None:
    """Print a message for the user on stderr, so that it stays out of piped output."""
    print(printable(text, keep="\n"), file=sys.stderr, flush=True)


class _ProgressPrinter:
    """Shows the progress of slow work on stderr.

    On a terminal it keeps rewriting one line. Otherwise it prints a line every ten seconds.
    """

    def __init__(self) -> None:
        self._next = 0.0
        self._shown = False

    def __call__(self, what: str, done: int, total: int) -> None:
        now, on_terminal = time.monotonic(), sys.stderr.isatty()
        self._next = self._next or now + (1 if on_terminal else 10)
        if now >= self._next:
            self._next, self._shown = now + (0.2 if on_terminal else 10), on_terminal
            text = f"{what}: {done:,} of {total:,} ({done / total:.0%})" if total else f"{what}: {done:,}"
            print(f"\r{text}\x1b[K" if on_terminal else f"{text}\n", end="", file=sys.stderr, flush=True)

    def end(self) -> None:
        """Erase the progress line, so that other output can follow."""
        if self._shown:
            self._shown = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


progress = _ProgressPrinter()


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))
