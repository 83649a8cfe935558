"""Prints dead letters, their statistics and previews, as tables or as JSON."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any, TypeVar

from redrive.adapters.formats import to_json
from redrive.cli.output import print_json, print_stderr, print_table, progress
from redrive.core.model.dead_letter import DeadLetter, FailedRecord
from redrive.core.model.errors import DeserializationError
from redrive.core.stored.ledger import Entry
from redrive.core.stored.lossless import to_lossless
from redrive.core.util.exact_json import parse_exact
from redrive.core.util.text import clipped, printable
from redrive.core.util.units import format_duration, format_time, to_datetime
from redrive.ops.base.display import bytes_text, error_line, letter_key, payload_json, payload_text
from redrive.ops.changes.outcome import Outcome, outcome_sentence
from redrive.ops.history import HistoryItem
from redrive.ops.selection.stats import Stats

T = TypeVar("T")
_PAGE_SIZE = 500


def print_rows(
    columns: Sequence[str], items: Iterable[T], row: Callable[[T], Sequence[object]], empty_message: str
) -> None:
    """Print the items as a table, or print `empty_message` on stderr if there are none.

    The table is printed one page at a time, so a long list starts at once and is never all in memory.
    """
    rows, first = map(row, items), True
    while page := list(islice(rows, _PAGE_SIZE)):
        progress.end()
        print_table(columns, page, header=first)
        first = False
    if first:
        progress.end()
        print_stderr(empty_message)


def letter_row(letter: FailedRecord) -> list[object]:
    """Return a dead letter's cells for the table of `dlq list`."""
    when, key = format_time(letter.failed_at), clipped(letter_key(letter), 40)
    return [
        letter.id,
        when,
        letter.status,
        letter.handler,
        key,
        letter.envelope.attempts,
        clipped(error_line(letter), 100),
    ]


def history_row(item: HistoryItem) -> list[object]:
    """Return a command's cells for the table of `dlq history`."""
    action = f"{item.action} (transformed)" if item.transformed else item.action
    return [format_time(item.at), item.by, action, item.count, item.what, item.note]


def letter_fields(letter: FailedRecord) -> dict[str, Any]:
    """Return a dead letter's fields for `--json` output."""
    message = DeadLetter(letter).message
    try:
        value = payload_json(letter)
    except (DeserializationError, TypeError, ValueError, RecursionError):
        value = None
    return {
        "id": letter.id,
        "status": letter.status,
        "handler": letter.handler,
        "category": letter.category,
        "reason": letter.reason,
        "error_type": letter.error_type,
        "error_message": letter.error_message,
        "attempts": letter.envelope.attempts,
        "replays": message.replays,
        "failed_at": letter.failed_at,
        "release": letter.envelope.release or None,
        "origin": {name: getattr(message, name) for name in ("topic", "partition", "offset", "timestamp")},
        "key": to_lossless(message.key),
        "decoded_key": None if isinstance(key := message.decoded_key, bytes) else parse_exact(to_json(key)),
        "value": value,
        "raw": to_lossless(message.raw),
        "headers": [[name, to_lossless(data)] for name, data in message.headers],
    }


def print_letter(letter: FailedRecord, actions: list[Entry], behind: int, as_json: bool) -> None:
    """Print one dead letter in full, with its ledger entries and the number of messages behind it."""
    message = DeadLetter(letter).message
    if as_json:
        history = [{name: getattr(each, name) for name in each.__struct_fields__} for each in message.history]
        done = [
            {"action": each.action, "by": each.by, "at": to_datetime(each.at)}
            | {"note": each.note, "transformed": each.transformed}
            for each in actions
        ]
        print_json(
            letter_fields(letter)
            | {"history": history, "stacktrace": letter.envelope.stacktrace, "actions": done}
            | {"waiting_behind": behind}
        )
        return
    details: list[Sequence[object]] = [
        ["status", letter.status],
        *([["waiting behind it", f"{behind:,}, until it is replayed or discarded"]] if behind else []),
        ["handler", letter.handler],
        ["reason", f"{letter.reason} ({letter.category})"],
        [
            "attempts",
            f"{letter.envelope.attempts}, after {message.replays} replays"
            if message.replays
            else letter.envelope.attempts,
        ],
        ["origin", f"{message.topic}:{message.partition}:{message.offset}, {format_time(message.timestamp)}"],
        *([["release", letter.envelope.release]] if letter.envelope.release else []),
        ["key", letter_key(letter)],
        *([f"header {name}", bytes_text(value)] for name, value in message.headers),
        *([each.action, f"{format_time(to_datetime(each.at))}, {each.details}"] for each in actions),
    ]
    print_table(["id", letter.id], details)
    print(f"\n{payload_text(letter)}\n")
    start = message.history[0].at
    timeline = [
        [
            format_time(each.at),
            f"+{format_duration(max((each.at - start).total_seconds(), 0))}",
            each.category,
            error,
        ]
        for each in message.history
        for error in [f"{each.error_type}: {each.message}"]
    ]
    print_table(["failed at", ">", "category", "error"], timeline)
    if letter.envelope.stacktrace:
        print("\n" + printable(letter.envelope.stacktrace, keep="\n\t"))


def print_stats(stats: Stats, as_json: bool) -> None:
    """Print the totals and the causes. The table shows only the 30 most frequent causes."""
    progress.end()
    groups = {"handler": stats.by_handler, "category": stats.by_category, "reason": stats.by_reason}
    if as_json:
        totals = {
            "pending": stats.pending,
            "selected": stats.selected,
            "oldest": stats.oldest,
            "newest": stats.newest,
        }
        errors = {"by_error": [asdict(each) for each in stats.by_error]}
        print_json(totals | {f"by_{name}": counts for name, counts in groups.items()} | errors)
        return
    print(
        f"{stats.pending:,} pending" + (f" of {stats.selected:,}" if stats.selected != stats.pending else "")
    )
    if stats.oldest and stats.newest:
        rows = [
            [name, ", ".join(f"{label} {n:,}" for label, n in each.most_common())]
            for name, each in groups.items()
        ]
        print_table(
            ["", ""],
            [["oldest", format_time(stats.oldest)], ["newest", format_time(stats.newest)], *rows],
            header=False,
        )
        print()
        causes = [[each.count, each.cause, format_time(each.newest), each.pattern] for each in stats.by_error]
        print_table([">count", "cause", "last seen", "error"], causes[:30])
        if len(causes) > 30:
            print(f"and {len(causes) - 30:,} rarer causes, which --json lists")


def print_preview(outcome: Outcome, headline: str) -> None:
    """Print on stderr what a command is about to change: the headline, the top causes and the notes."""
    print_stderr(headline)
    causes = outcome.preview.by_error
    for each in causes[:5]:
        print(f"  {each.count:>9,}  {printable(each.pattern)}", file=sys.stderr)
    if rest := sum(each.count for each in causes[5:]):
        print_stderr(f"  {rest:>9,}  of other causes")
    for note in outcome.notes:
        print_stderr(note)


def print_outcome(outcome: Outcome, done: str, *, dry_run: bool, as_json: bool) -> None:
    """Print what a command did. `done` describes the action, such as "replayed"."""
    if as_json:
        fields: dict[str, Any] = {"selected": outcome.selected, "done": outcome.done}
        fields |= {"held_back": outcome.held_back, "dry_run": dry_run}
        for name in ("succeeded", "came_back", "duplicates", "superseded", "stopped"):
            if getattr(outcome, name) is not None:
                fields[name] = getattr(outcome, name)
        if outcome.maybe_superseded:
            fields["maybe_superseded"] = outcome.maybe_superseded
        print_json(fields | ({"steps": list(map(asdict, outcome.steps))} if outcome.steps else {}))
        return
    for number, step in enumerate(outcome.steps, 1):
        print(f"Step {number}: {step}")
    print(outcome_sentence(outcome, done, dry_run=dry_run), flush=True)
    if outcome.came_back:
        print_stderr(
            "`redrive dlq list` shows what came back, under new ids. "
            "A replay runs in the service, so deploy your fix before you replay again."
        )
    if outcome.stopped:
        print_stderr(outcome.stopped)
