"""Implements `redrive dlq try`."""

import sys
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from redrive.cli.dlq.options import DlqOptions
from redrive.cli.filters import DeadLetterFilterOptions, ask
from redrive.cli.options import AsJson, command
from redrive.cli.output import print_json, progress
from redrive.core.util.text import format_count, printable
from redrive.runtime.process_exit import free_modules_at_exit

if TYPE_CHECKING:
    from redrive.ops.changes.outcome import Outcome
    from redrive.ops.trial import Trial


@command
def try_(
    options: DlqOptions,
    filtering: DeadLetterFilterOptions,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    pdb: Annotated[bool, typer.Option("--pdb", help="Open the debugger at each failure.")] = False,
    as_json: AsJson = False,
) -> None:
    """Test a fix by running your local handler on dead letters.

    The dead letters stay in the DLQ, and Redrive writes nothing to Kafka or Redis. The handler's own effects,
    such as database writes, are real. Without filters it takes one dead letter of each cause.

    \b
    Example:
      redrive dlq try --limit 5 --pdb
    """
    from redrive.adapters.log_output import start_logging
    from redrive.cli.views import print_preview
    from redrive.ops.trial import run_trials

    start_logging("INFO", readable=True)
    free_modules_at_exit()

    def confirm(outcome: "Outcome") -> bool:
        progress.end()
        print_preview(outcome, f"To try: {format_count(outcome.selected, 'dead letter')}")
        if outcome.selected and not yes:
            ask("Give --yes to go on.")
        return True

    results, shown_traces, stdout = Counter[str](), set[str](), sys.stdout
    # What the handler prints must not end up between the lines of JSON.
    with options.context() as context, redirect_stdout(sys.stderr if as_json else stdout):
        for trial in run_trials(context, filtering.filters(), confirm, pdb=pdb):
            progress.end()
            results[trial.result] += 1
            with redirect_stdout(stdout):
                if as_json:
                    print_json(asdict(trial))
                else:
                    _print_trial(trial, shown_traces, with_trace=not pdb)
    if not as_json:
        others = "".join(f", {results[name]:,} {name}" for name in ("deferred", "skipped") if results[name])
        print(
            f"{results['passed']:,} passed, {results['failed']:,} still fail{others}. The DLQ is unchanged."
        )
    if results["failed"] or results["skipped"]:
        raise typer.Exit(1)


def _print_trial(trial: "Trial", shown_traces: set[str], *, with_trace: bool) -> None:
    """Print one result. A stack trace is printed only once for the same frames."""
    unsent = f"Not sent: {format_count(len(trial.unsent), 'published record')}." if trial.unsent else ""
    detail = trial.error.partition("\n")[0] or unsent
    print(printable(f"{trial.id}  {trial.result}  {detail}").rstrip(), flush=True)
    lines = printable(trial.stacktrace, keep="\n\t").splitlines()
    frames = "".join(line for line in lines if line.lstrip(" |").startswith("File "))
    if with_trace and lines and frames not in shown_traces:
        shown_traces.add(frames)
        print(*(f"    {line}" for line in lines), sep="\n", flush=True)
