"""Gives `DeadLetters` its `explain` method."""

from typing import Unpack

from redrive.ops.base.context import OpsContext
from redrive.ops.explain.explainer import Explainer, Explanation
from redrive.ops.selection.filters import Filters, Selection


class Explaining:
    """The part of `DeadLetters` that offers `explain`."""

    _context: OpsContext

    def explain(self, **filters: Unpack[Filters]) -> list[Explanation]:
        """Say when each of the ten largest causes began, and what sets its dead letters apart.

        They are compared with the source's other records of the same period. Both sides are sampled.

        Args:
            **filters: Which dead letters to explain. By default, all pending ones.

        Raises:
            ConfigError, RedriveError, TransientError, TypeError: As for `list`.
        """
        return Explainer(self._context, Selection(self._context, filters)).explain()
