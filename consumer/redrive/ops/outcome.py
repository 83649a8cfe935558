"""What a command that changes records is about to do, and what it did."""

from collections.abc import Callable
from dataclasses import dataclass, field

from redrive.ops.dlq.stats import Stats


@dataclass
class Outcome:
    preview: Stats = field(default_factory=Stats)
    """The records that the command is for."""
    done: int = 0
    held_back: int = 0
    """Records that were selected and must be left alone. `notes` says why."""
    notes: list[str] = field(default_factory=list)
    succeeded: int | None = None
    """After a replay that waited: how many ended otherwise than in the DLQ."""
    came_back: int | None = None

    @property
    def selected(self) -> int:
        return self.preview.selected


Confirm = Callable[[Outcome], bool]


@dataclass(frozen=True)
class Consent:
    dry_run: bool = False
    confirm: Confirm | None = None

    def given(self, outcome: Outcome) -> bool:
        """`confirm` sees the preview even when there is nothing to decide."""
        agreed = self.confirm(outcome) if self.confirm else True
        return agreed and not self.dry_run and outcome.selected > 0
