"""Tables for people and JSON for scripts. Whatever a record holds is printed as text."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from redrive.core.util.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table


def console() -> "Console":
    from rich.console import Console

    # Piped, a line is never folded, so that grep finds it whole.
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, header: bool = True) -> "Table":
    """A column whose name begins with `>` is aligned right."""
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
    screen = console()
    with screen.capture() as captured:
        screen.print(table(columns, rows, header=header))
    # Rich pads the last column too.
    for line in captured.get().splitlines():
        print(line.rstrip(" "))
    sys.stdout.flush()


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps(fields, default=_json_text), flush=True)


def _json_text(value: object) -> str:
    return value.isoformat(timespec="milliseconds") if isinstance(value, datetime) else str(value)


def print_stderr(text: str) -> None:
    """For the person, not for the pipe."""
    print(printable(text, keep="\n"), file=sys.stderr, flush=True)


class _Progress:
    """Tells of work that takes long: on one line of a terminal, or every ten seconds in a log."""

    def __init__(self) -> None:
        self._next = 0.0
        self._shown = False

    def __call__(self, what: str, done: int, total: int) -> None:
        now, on_terminal = time.monotonic(), sys.stderr.isatty()
        self._next = self._next or now + (1 if on_terminal else 10)
        if now >= self._next:
            self._next, self._shown = now + (0.2 if on_terminal else 10), on_terminal
            text = f"{what}: {done:,} of {total:,} ({done / total:.0%})" if total else f"{what}: {done:,}"
            print(
                f"\r{text}\x1b[K" if on_terminal else text,
                end="" if on_terminal else "\n",
                file=sys.stderr,
                flush=True,
            )

    def end(self) -> None:
        if self._shown:
            self._shown = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


progress = _Progress()


def format_count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))
