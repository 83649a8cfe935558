"""Remembers the results of searches that must read whole records, so that a repeat reads only new ones."""

import bisect
import threading
from array import array
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef, Topic
from redrive.adapters.kafka.consume.scan import scan
from redrive.core.model.dead_letter import FailedRecord
from redrive.core.model.errors import RedriveError, TransientError
from redrive.core.model.record import Record
from redrive.core.redaction.quotes import UNKNOWN_TEXT
from redrive.ops.base.context import OpsContext
from redrive.ops.selection.filters import Filters, Selection

# A search takes 8 bytes for each record that it has found.
_MAX_SEARCHES = 32

Matches = dict[PartitionRef, set[int]]
"""The offsets that a search has found in each partition."""


class SearchIncomplete(RedriveError):
    """A search cannot tell just now whether a record matches."""


@dataclass
class _Searched:
    """The part of a partition that has been searched, and the matching offsets in it."""

    topic_id: str
    first: int
    end: int
    found: "array[int]" = field(default_factory=lambda: array("q"))


class Search:
    """One search by content. Several threads may share it."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self._partitions: dict[PartitionRef, _Searched] = {}
        self._progress = 0, 0
        self._lock = threading.Lock()

    def run(
        self,
        context: OpsContext,
        topics: Mapping[str, Topic],
        offset_ranges: Mapping[PartitionRef, OffsetRange],
        to_letter: Callable[[Record], FailedRecord | None],
    ) -> Matches:
        """Return the matches in these ranges, and read only the records that no earlier run has read.

        A run that fails or is aborted keeps what it has read. Raises `SearchIncomplete` if the schema
        registry is needed and unavailable.
        """
        while not self._lock.acquire(timeout=0.1):
            context.progress("Searching", *self._progress)
        try:
            self._partitions = {
                ref: self._current(ref, topics[ref[0]], each) for ref, each in offset_ranges.items()
            }
            self._read(context, offset_ranges, to_letter)
            return {ref: set(searched.found) for ref, searched in self._partitions.items()}
        except TransientError as error:
            raise SearchIncomplete(
                f"The search needs the schema registry: {str(error).rstrip('.')}. Try again when it is back."
            ) from None
        finally:
            self._lock.release()

    def _current(self, ref: PartitionRef, topic: Topic, wanted: OffsetRange) -> _Searched:
        """Return what still holds of the earlier runs."""
        old, (first, end) = self._partitions.get(ref), wanted
        if old is None or old.topic_id != topic.id or first < old.first:
            return _Searched(topic.id, first, first)
        kept = old.found[bisect.bisect_left(old.found, first) : bisect.bisect_left(old.found, end)]
        return _Searched(topic.id, first, min(max(old.end, first), end), kept)

    def _read(
        self,
        context: OpsContext,
        offset_ranges: Mapping[PartitionRef, OffsetRange],
        to_letter: Callable[[Record], FailedRecord | None],
    ) -> None:
        # A status changes with time, so it must not decide what is remembered.
        selection = Selection(context, {**self._filters, "status": "all"})
        reads_errors = not self._filters.keys().isdisjoint(("error", "cause"))
        unread = {ref: OffsetRange(self._partitions[ref].end, end) for ref, (_, end) in offset_ranges.items()}
        total = sum(end - first for first, end in unread.values())
        with closing(scan(context.cluster.clients, context.names.group, unread)) as records:
            for done, record in enumerate(context.track_progress("Searching", records, total)):
                searched, letter = self._partitions[record.topic, record.partition], to_letter(record)
                if letter and reads_errors and letter.error_message == UNKNOWN_TEXT:
                    raise TransientError("error texts cannot be masked without it")
                if letter and selection.matches(letter):
                    searched.found.append(record.offset)
                searched.end, self._progress = record.offset + 1, (done, total)
        for ref, (_, end) in offset_ranges.items():
            self._partitions[ref].end = end


class SearchCache:
    """Holds the searches that were used last."""

    def __init__(self) -> None:
        self._searches: OrderedDict[tuple[str, str], Search] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, stage: str, filters: Filters) -> Search:
        """Return the search with these filters. Each stage has searches of its own, and so has the DLQ."""
        key = stage, repr(sorted(filters.items()))
        with self._lock:
            search = self._searches.setdefault(key, Search(filters))
            self._searches.move_to_end(key)
            if len(self._searches) > _MAX_SEARCHES:
                self._searches.popitem(last=False)
        return search
