"""Gives `DeadLetters` its `try_` method."""

from collections.abc import Iterator
from typing import Unpack

from redrive.ops.base.context import OpsContext
from redrive.ops.changes.outcome import Confirm, Consent, Outcome
from redrive.ops.reading.snapshot import DlqSnapshot
from redrive.ops.selection.filters import Filters, Selection
from redrive.ops.selection.stats import Stats
from redrive.ops.trial.trials import Trial, open_trials

_WARNING = (
    "Redrive writes nothing to Kafka or Redis, but the handler's own effects are real: "
    "it will write to its databases and call its APIs."
)


class Trying:
    """The part of `DeadLetters` that offers `try_`."""

    _context: OpsContext

    def try_(
        self, *, confirm: Confirm | None = None, pdb: bool = False, **filters: Unpack[Filters]
    ) -> list[Trial]:
        """Run the local code on dead letters, with its lifespan and middleware, and return each result.

        The handler's own effects are real. Redrive writes nothing to Kafka or Redis, sends nothing that the
        handler publishes, and calls no fallback and no `on_dead_letter` hook.

        Args:
            confirm: A function that takes an `Outcome` with the preview, and returns whether to go on.
            pdb: Open the debugger at each failure.
            **filters: Which dead letters to try. By default, all pending ones.

        Raises:
            ConfigError: The code cannot be loaded, or a filter's value is invalid.
            RedriveError: The lifespan failed, or reading failed as in `list`.
            TransientError, TypeError: As for `list`.
        """
        return list(self._trials(confirm, pdb, filters))

    def _trials(self, confirm: Confirm | None, pdb: bool, filters: Filters) -> Iterator[Trial]:
        selection, snapshot = Selection(self._context, filters), DlqSnapshot(self._context)
        preview = Outcome(Stats._of(snapshot.selected(selection)))
        if preview.selected:
            preview.notes.append(_WARNING)
        if Consent(confirm=confirm).given(preview):
            with open_trials(self._context) as trials:
                for letter in snapshot.selected(selection):
                    yield trials.run(letter, debug=pdb)
