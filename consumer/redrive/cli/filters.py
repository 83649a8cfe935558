"""Defines the flags that select dead letters and retries, and the flags that confirm a change."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import typer

from redrive.cli.options import parse_pairs
from redrive.cli.output import format_count, print_json, print_stderr, progress
from redrive.core.model.errors import ConfigError

if TYPE_CHECKING:
    from redrive.ops.dlq.selection import Filters
    from redrive.ops.outcome import Confirm, Outcome


def _option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


@dataclass(frozen=True)
class FilterOptions:
    """The filter flags that apply to both dead letters and retries."""

    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Only these, as `list` shows them.")
    ] = None
    handler: Annotated[list[str] | None, _option("NAME", "Of this handler.")] = None
    category: Annotated[
        list[str] | None, _option("NAME", "transient, business, deserialization or poison.")
    ] = None
    error: Annotated[
        str | None, _option("TEXT", "Whose `Type: message` holds this. * and ? are wildcards.")
    ] = None
    cause: Annotated[list[str] | None, _option("ID", "Of this cause, as `dlq stats` shows it.")] = None
    since: Annotated[str | None, _option("TIME", "Failed since: 2h, 2026-01-31 or 2026-01-31T14:00Z.")] = None
    until: Annotated[str | None, _option("TIME", "Failed before.")] = None
    older_than: Annotated[str | None, _option("TIME", "The same as --until.")] = None
    where: Annotated[list[str] | None, _option("SELECTOR=GLOB", "Like key=a* or value.vendor.id=7.")] = None
    function: Annotated[
        str | None, _option("MODULE:FUNCTION", "Takes a DeadLetter; true selects.", "--filter")
    ] = None
    limit: Annotated[int | None, _option("N", "At most this many.")] = None

    def filters(self) -> "Filters":
        """Return the flags as the keyword filters of `DeadLetters`."""
        where: dict[str, list[str]] = {}
        for selector, glob in parse_pairs("--where", self.where):
            where.setdefault(selector, []).append(glob)
        return {
            "ids": self.ids or None,
            "handler": self.handler or None,
            "category": self.category or None,
            "error": self.error,
            "cause": self.cause or None,
            "since": self.since,
            "until": self.until,
            "older_than": self.older_than,
            "where": where or None,
            "filter": self.function,
            "limit": self.limit,
        }


@dataclass(frozen=True)
class DeadLetterFilterOptions(FilterOptions):
    """The filter flags for dead letters, which add `--reason` and `--status`."""

    reason: Annotated[list[str] | None, _option("NAME", "Like exhausted or not-retryable.")] = None
    status: Annotated[
        list[str] | None, _option("NAME", "pending (the default), replayed, discarded or all.")
    ] = None

    def filters(self) -> "Filters":
        """Return the common filters, with `reason` and `status` added."""
        return {**super().filters(), "reason": self.reason or None, "status": self.status or None}


@dataclass(frozen=True)
class ConfirmOptions:
    """The flags of a command that changes records: whether it asks first, and how it reports."""

    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only preview.")] = False
    as_json: Annotated[bool, typer.Option("--json", help="Print the outcome as one JSON object.")] = False

    @cached_property
    def _shown_notes(self) -> set[str]:
        """The notes that the preview has shown, which the report does not repeat."""
        return set()

    def confirm(self, operation: str, noun: str = "dead letter", plural: str = "") -> "Confirm":
        """Return a `confirm` function that prints the preview on stderr and asks whether to go on.

        It does not ask with `--yes` or `--dry-run`, or if nothing is selected.
        """

        def confirm(outcome: "Outcome") -> bool:
            from redrive.cli.views import print_preview

            progress.end()
            print_preview(outcome, f"{operation}: {format_count(outcome.selected, noun, plural)}")
            self._shown_notes.update(outcome.notes)
            if self.yes or self.dry_run or not outcome.selected:
                return True
            print_stderr("Go on? [y/N]")
            answer = sys.stdin.readline() if not sys.stdin.closed else ""
            if not answer:
                raise ConfigError("There is nobody to ask. Give --yes to go on, or --dry-run to preview.")
            if answer.strip().lower() not in ("y", "yes"):
                print_stderr("Nothing was changed.")
                raise typer.Exit(1)
            return True

        return confirm

    def report(self, outcome: "Outcome", done: str) -> None:
        """Print the outcome on stdout. `done` describes the action, such as "replayed"."""
        progress.end()
        for note in outcome.notes:
            if note not in self._shown_notes:
                print_stderr(note)
        waited = {"succeeded": outcome.succeeded, "came_back": outcome.came_back}
        if self.as_json:
            counts = {"selected": outcome.selected, "done": outcome.done, "held_back": outcome.held_back}
            print_json(counts | {"dry_run": self.dry_run} | (waited if outcome.succeeded is not None else {}))
            return
        text = (
            f"Dry run: {outcome.selected:,} would be {done}" if self.dry_run else f"{outcome.done:,} {done}"
        )
        if outcome.held_back:
            text += f", {outcome.held_back:,} held back"
        if outcome.succeeded is not None:
            text += f": {outcome.succeeded:,} succeeded, {outcome.came_back:,} came back"
        print(f"{text}.")
