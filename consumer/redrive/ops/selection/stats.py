"""Counts dead letters, using an amount of memory that does not grow with their number."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from operator import itemgetter
from typing import Any

from msgspec import Struct

from redrive.core.classify.fingerprint import DIGITS_TO_ZERO, Cause, cause_of, ignores_digits
from redrive.core.model.dead_letter import FailedRecord, Status
from redrive.core.model.errors import Category
from redrive.core.model.ladder import Reason
from redrive.core.model.record import Record
from redrive.core.stored.header_block import HeaderBlock, split_headers
from redrive.core.util.units import to_datetime, to_milliseconds

MAX_CAUSES = 1000
OTHER_CAUSE = Cause("other", "(other errors)")
_MAX_KINDS = 1000
_MAX_KEY_BYTES = 2000
_LABELS = itemgetter(
    "redrive-group", "redrive-handler", "redrive-category", "redrive-reason", "redrive-error-type"
)

_Kind = tuple[Cause, str, Category, Reason]
_HeaderKey = tuple[tuple[bytes | None, ...], bytes]


class Summary(Struct, gc=False):
    """What counting needs of a dead letter. It takes a fraction of the time of a `DeadLetter` to build.

    `kind` is the cause, handler, category and reason. `failed_at` is in epoch milliseconds. `letter` is set
    only if the summary could not be taken from the header block alone.
    """

    record: Record
    block: HeaderBlock
    kind: _Kind
    message: str
    failed_at: int
    status: Status
    letter: FailedRecord | None = None

    @classmethod
    def of(cls, letter: FailedRecord, block: HeaderBlock) -> "Summary":
        """Return the summary of a dead letter that has been built."""
        at = to_milliseconds(letter.failed_at)
        return cls(letter.stored, block, _kind_of(letter), letter.error_message, at, letter.status, letter)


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
    def _of(cls, letters: Iterable[FailedRecord]) -> "Stats":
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

    def _add(self, letter: FailedRecord) -> None:
        self.pending += letter.status is Status.PENDING
        self._add_kind(_kind_of(letter), 1, letter.error_message, letter.failed_at, letter.failed_at)

    def _add_kind(self, kind: _Kind, count: int, sample: str, oldest: datetime, newest: datetime) -> None:
        cause, handler, category, reason = kind
        self.selected += count
        self.by_handler[handler] += count
        self.by_category[category.value] += count
        self.by_reason[reason.value] += count
        if cause.id not in self._causes and len(self._causes) >= MAX_CAUSES:
            cause = OTHER_CAUSE
        if cause.id not in self._causes:
            self._causes[cause.id] = CauseStats(*cause, sample, oldest, newest)
        counted = self._causes[cause.id]
        counted.count += count
        counted.oldest, counted.newest = min(counted.oldest, oldest), max(counted.newest, newest)


class _Subtotal(Struct, gc=False):
    sample: str
    oldest: int
    newest: int
    count: int = 0


class Tally:
    """Builds `Stats` from summaries. It counts each kind apart, so that a dead letter updates one count."""

    def __init__(self) -> None:
        self._stats = Stats()
        self._subtotals: dict[_Kind, _Subtotal] = {}
        self._pending = 0
        self._by_headers: dict[_HeaderKey, _Subtotal] = {}

    def add(self, summary: Summary) -> None:
        """Count a dead letter."""
        at = summary.failed_at
        if (subtotal := self._subtotals.get(summary.kind)) is None:
            if len(self._subtotals) >= _MAX_KINDS:
                self.stats()
            subtotal = self._subtotals[summary.kind] = _Subtotal(summary.message, at, at)
        subtotal.count += 1
        if at > subtotal.newest:
            subtotal.newest = at
        elif at < subtotal.oldest:
            subtotal.oldest = at
        self._pending += summary.status is Status.PENDING

    def add_records(
        self,
        records: Iterable[Record],
        status_of: Callable[[Record], Status],
        statuses: Collection[Status],
        select: Callable[[Record], Summary | None],
    ) -> None:
        """Count the records for which `select` returns a summary.

        A record whose headers give the same kind as an earlier one's is counted without a call. So `select`
        must depend only on the kind, and on whether the status is among `statuses`.
        """
        by_headers, pending = self._by_headers, Status.PENDING
        for record in records:
            if (status := status_of(record)) not in statuses:
                continue
            key, at = _key_and_time(record)
            if key and (subtotal := by_headers.get(key)):
                subtotal.count += 1
                if at > subtotal.newest:
                    subtotal.newest = at
                elif at < subtotal.oldest:
                    subtotal.oldest = at
                self._pending += status is pending
            elif summary := select(record):
                self.add(summary)
                if key and _decides_kind(key, summary):
                    if len(by_headers) >= _MAX_KINDS:
                        by_headers.clear()
                    by_headers[key] = self._subtotals[summary.kind]

    def stats(self) -> Stats:
        """Move the counts so far into the statistics, and return those."""
        for kind, each in self._subtotals.items():
            times = to_datetime(each.oldest), to_datetime(each.newest)
            self._stats._add_kind(kind, each.count, each.sample, *times)
        self._subtotals.clear()
        self._by_headers.clear()
        self._stats.pending = self._pending
        return self._stats


def _key_and_time(record: Record) -> tuple[_HeaderKey | None, int]:
    """Return the values that decide a record's kind, and when it failed. A damaged block has no key."""
    block: dict[str, Any] = split_headers(record.headers)[1]
    try:
        labels, message, at = _LABELS(block), block["redrive-error-message"], block["redrive-last-failed"]
    except KeyError:
        return None, 0
    if message is None or not at or len(at) != 13 or not at.isdigit() or not (time := int(at)):
        return None, 0
    return (labels, message.translate(DIGITS_TO_ZERO)), time


def _decides_kind(key: _HeaderKey, summary: Summary) -> bool:
    """Whether the key is small enough to keep, and no digit of the message is left in the cause's pattern."""
    if sum(map(len, filter(None, key[0]))) + len(key[1]) > _MAX_KEY_BYTES:
        return False
    return ignores_digits(summary.message)


def _kind_of(letter: FailedRecord) -> _Kind:
    return cause_of(letter.error_type, letter.error_message), letter.handler, letter.category, letter.reason
