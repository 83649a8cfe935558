"""Counts dead letters, using an amount of memory that does not grow with their number."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from redrive.core.classify.fingerprint import Cause, cause_of, ignores_digits
from redrive.core.model.dead_letter import FailedRecord, Status
from redrive.core.model.ladder import Reason
from redrive.core.stored.header_block import HeaderBlock, Signature
from redrive.core.util.units import to_datetime, to_milliseconds
from redrive.ops.base.context import OpsContext

MAX_CAUSES = 1000
_MAX_SIGNATURES = 1000
_MAX_SIGNATURE_BYTES = 2000
_OTHER_CAUSE = Cause("other", "(other errors)")
_PENDING = Status.PENDING  # Looking up a member of an enum is slow.


class Kind(Struct, frozen=True, gc=False, cache_hash=True):
    """The labels that many dead letters share. Counts and indexes store each combination only once."""

    cause: Cause
    handler: str
    category: str
    reason: str

    @classmethod
    def of(cls, letter: FailedRecord) -> "Kind":
        """Return the kind of a dead letter."""
        cause = cause_of(letter.error_type, letter.error_message)
        return cls(cause, letter.handler, letter.category, letter.reason)

    def limited(self, samples: dict[Cause, str], message: str) -> "Kind":
        """Keep each cause's first message in `samples`. Once that is full, a new cause becomes `other`."""
        is_extra = self.cause not in samples and len(samples) >= MAX_CAUSES
        kind = replace(self, cause=_OTHER_CAUSE) if is_extra else self
        samples.setdefault(kind.cause, message)
        return kind


class BlockKinds:
    """Finds the kinds of one group's dead letters from their header blocks, and remembers the usual ones."""

    def __init__(self, context: OpsContext) -> None:
        self._context = context
        self._group = context.names.group
        self._known: dict[Signature, Kind] = {}

    def of(self, block: HeaderBlock) -> Kind | None:
        """Return what `Kind.of` would without `redact`.

        Return `None` if the block is not the group's, or if its error has to be masked first.
        """
        if kind := self._known.get(signature := block.signature):
            return kind
        labels, message = block.labels, block.error_message
        if labels.group != self._group:
            return None
        if self._context.mask(block.stripped(), labels.handler)(message) != message:
            return None
        reason = labels.reason or Reason.UNROUTABLE
        kind = Kind(cause_of(labels.error_type, message), labels.handler, labels.category, reason)
        if sum(map(len, filter(None, signature))) <= _MAX_SIGNATURE_BYTES and ignores_digits(message):
            if len(self._known) >= _MAX_SIGNATURES:
                self._known.clear()
            self._known[signature] = kind
        return kind


class _Subtotal(Struct, gc=False):
    oldest: int
    newest: int
    count: int = 0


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
    """

    selected: int = 0
    pending: int = 0
    # Each kind is counted apart, so that a dead letter updates one count and not one for each label.
    _subtotals: dict[Kind, _Subtotal] = field(default_factory=dict, repr=False)
    _samples: dict[Cause, str] = field(default_factory=dict, repr=False)

    @property
    def by_handler(self) -> Counter[str]:
        """The number of selected dead letters for each handler name."""
        return self._by("handler")

    @property
    def by_category(self) -> Counter[str]:
        """The number for each category, such as `"business"`."""
        return self._by("category")

    @property
    def by_reason(self) -> Counter[str]:
        """The number for each reason, such as `"exhausted"`."""
        return self._by("reason")

    @property
    def by_error(self) -> list[CauseStats]:
        """The statistics of each cause, most frequent first.

        Causes beyond the first 1,000 are counted together under the id `other`, which no filter selects.
        """
        causes: dict[Cause, CauseStats] = {}
        for kind, each in self._subtotals.items():
            oldest, newest = to_datetime(each.oldest), to_datetime(each.newest)
            total = causes.setdefault(
                kind.cause, CauseStats(*kind.cause, self._samples[kind.cause], oldest, newest)
            )
            total.count += each.count
            total.oldest, total.newest = min(total.oldest, oldest), max(total.newest, newest)
        return sorted(causes.values(), key=lambda each: -each.count)

    @property
    def oldest(self) -> datetime | None:
        """The earliest `failed_at` of the selected dead letters, or `None` if there are none."""
        return min((each.oldest for each in self.by_error), default=None)

    @property
    def newest(self) -> datetime | None:
        """The latest `failed_at` of the selected dead letters, or `None` if there are none."""
        return max((each.newest for each in self.by_error), default=None)

    def _by(self, label: str) -> Counter[str]:
        counts = Counter[str]()
        for kind, each in self._subtotals.items():
            counts[str(getattr(kind, label))] += each.count
        return counts


def stats_of(letters: Iterable[FailedRecord]) -> Stats:
    """Return the counts of these dead letters."""
    stats = Stats()
    for letter in letters:
        count_letter(stats, letter)
    return stats


def count_letter(stats: Stats, letter: FailedRecord) -> None:
    """Add a dead letter to the counts."""
    count_kind(stats, Kind.of(letter), to_milliseconds(letter.failed_at), letter.status, letter)


def count_kind(
    stats: Stats, kind: Kind, failed_at: int, status: Status, source: FailedRecord | HeaderBlock
) -> None:
    """Add a dead letter whose kind is known. `source` is read only for the sample of a new kind."""
    if (subtotal := stats._subtotals.get(kind)) is None:
        kind = kind.limited(stats._samples, source.error_message)
        subtotal = stats._subtotals.setdefault(kind, _Subtotal(failed_at, failed_at))
    subtotal.count += 1
    if failed_at > subtotal.newest:
        subtotal.newest = failed_at
    elif failed_at < subtotal.oldest:
        subtotal.oldest = failed_at
    stats.selected += 1
    if status is _PENDING:
        stats.pending += 1
