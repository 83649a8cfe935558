"""Counts dead letters, using an amount of memory that does not grow with their number."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from redrive.core.classify.fingerprint import Cause, cause_of
from redrive.core.model.dead_letter import DeadLetter, Status

MAX_CAUSES = 1000
OTHER_CAUSE = Cause("other", "(other errors)")


@dataclass
class CauseStats:
    """The statistics of one cause: a group of errors whose texts differ only in ids and numbers.

    Attributes:
        cause: The cause's id, which the `cause` filter accepts.
        pattern: The error's type and first line, with ids and numbers replaced by `*`.
        sample: The error message of one dead letter in the group.
        oldest: The earliest `failed_at` in the group, in UTC.
        newest: The latest `failed_at` in the group, in UTC.
        count: The number of dead letters in the group.
    """

    cause: str
    pattern: str
    sample: str
    oldest: datetime
    newest: datetime
    count: int = 0


@dataclass
class Stats:
    """Counts of the dead letters that a set of filters selected.

    Attributes:
        selected: The number of selected dead letters.
        pending: How many of those are pending.
        by_handler: The number of selected dead letters for each handler name.
        by_category: The number for each category, such as `"business"`.
        by_reason: The number for each reason, such as `"exhausted"`.
    """

    selected: int = 0
    pending: int = 0
    by_handler: Counter[str] = field(default_factory=Counter)
    by_category: Counter[str] = field(default_factory=Counter)
    by_reason: Counter[str] = field(default_factory=Counter)
    _causes: dict[str, CauseStats] = field(default_factory=dict, repr=False)

    @classmethod
    def _of(cls, letters: Iterable[DeadLetter]) -> "Stats":
        stats = cls()
        for letter in letters:
            stats._add(letter)
        return stats

    @property
    def by_error(self) -> list[CauseStats]:
        """The statistics of each cause, most frequent first.

        Causes beyond the first 1,000 are counted together under the id `other`, which no filter selects.
        """
        return sorted(self._causes.values(), key=lambda each: -each.count)

    @property
    def oldest(self) -> datetime | None:
        """The earliest `failed_at` of the selected dead letters, or `None` if there are none."""
        return min((each.oldest for each in self._causes.values()), default=None)

    @property
    def newest(self) -> datetime | None:
        """The latest `failed_at` of the selected dead letters, or `None` if there are none."""
        return max((each.newest for each in self._causes.values()), default=None)

    def _add(self, letter: DeadLetter) -> None:
        failure = letter._envelope.failures[-1]
        self.selected += 1
        self.pending += letter.status is Status.PENDING
        self.by_handler[letter.handler] += 1
        self.by_category[failure.category.value] += 1
        self.by_reason[letter.reason.value] += 1
        cause = cause_of(failure.error_type, failure.message)
        if cause.id not in self._causes and len(self._causes) >= MAX_CAUSES:
            cause = OTHER_CAUSE
        if cause.id not in self._causes:
            self._causes[cause.id] = CauseStats(*cause, failure.message, failure.at, failure.at)
        counted = self._causes[cause.id]
        counted.count += 1
        counted.oldest, counted.newest = min(counted.oldest, failure.at), max(counted.newest, failure.at)
