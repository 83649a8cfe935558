"""Defines the preview, the confirmation and the result of a command that changes records."""

from collections.abc import Callable
from dataclasses import dataclass, field

from redrive.ops.dlq.stats import Stats


@dataclass
class Outcome:
    """What a replay, discard, purge or import is about to do, and afterwards what it did.

    A `confirm` function receives this object before any change. The method then fills in the results and
    returns it.

    Attributes:
        preview: Statistics of the records that the command acts on. Held-back records are not included.
        done: The number of records that were replayed, discarded, deleted or imported. It is 0 after a dry
            run, or if `confirm` returned false. It is below `selected` if another command dealt with some of
            the records first.
        held_back: The number of records that matched the filters but must be left alone.
        notes: Sentences for the operator: why records were held back, and any warnings.
        succeeded: After a replay with `wait=True`, the number of replayed records that did not return to
            the DLQ. It is `None` if the command did not wait, or replayed nothing.
        came_back: After a replay with `wait=True`, the number of replayed records that were dead-lettered
            again. It is `None` whenever `succeeded` is.
    """

    preview: Stats = field(default_factory=Stats)
    done: int = 0
    held_back: int = 0
    notes: list[str] = field(default_factory=list)
    succeeded: int | None = None
    came_back: int | None = None

    @property
    def selected(self) -> int:
        """The number of records that the command acts on. This is the same as `preview.selected`."""
        return self.preview.selected

    def _note_overlap(self) -> None:
        """Explain why a command that has finished acted on fewer records than it selected."""
        if left := self.selected - self.done:
            self.notes.append(f"{left:,} left alone: another command replayed, discarded or purged them.")


Confirm = Callable[[Outcome], bool]


@dataclass(frozen=True)
class Consent:
    """Decides whether a command goes ahead after its preview."""

    dry_run: bool = False
    confirm: Confirm | None = None

    def given(self, outcome: Outcome) -> bool:
        """Return true if records are selected, this is not a dry run, and `confirm` agrees.

        `confirm` is called even for a dry run or an empty selection, so that it can show the preview.
        """
        agreed = self.confirm(outcome) if self.confirm else True
        return agreed and not self.dry_run and outcome.selected > 0
