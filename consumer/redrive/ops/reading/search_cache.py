"""Remembers the results of searches that must read whole records, so that a repeat reads only new ones."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef, Topic
from redrive.adapters.kafka.consume.tail import Tail
from redrive.core.model.dead_letter import FailedRecord
from redrive.core.model.errors import RedriveError, TransientError
from redrive.core.model.record import Record
from redrive.core.redaction.quotes import UNKNOWN_TEXT
from redrive.ops.base.context import OpsContext
from redrive.ops.base.topic_index import TopicIndex
from redrive.ops.selection.filters import Filters, Selection

# A search takes 8 bytes for each record that it has found.
_MAX_SEARCHES = 32

Matches = dict[PartitionRef, set[int]]
"""The offsets that a search has found in each partition."""


class SearchIncomplete(RedriveError):
    """A search cannot tell just now whether a record matches."""


class Search:
    """One search by content. Several threads may share it."""

    def __init__(self, group: str, filters: Filters) -> None:
        self._filters = filters
        self._index = TopicIndex[None](Tail(group), 0)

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
        # A status changes with time, so it must not decide what is remembered.
        selection = Selection(context, {**self._filters, "status": "all"})
        reads_errors = not self._filters.keys().isdisjoint(("error", "cause"))

        def summarise(record: Record) -> tuple[None, list[int]] | None:
            letter = to_letter(record)
            if letter and reads_errors and letter.error_message == UNKNOWN_TEXT:
                raise TransientError("error texts cannot be masked without it")
            return (None, []) if letter and selection.matches(letter) else None

        on_progress = partial(context.progress, "Searching")
        try:
            with self._index.locked(on_progress):
                self._index.update(context.cluster, topics, offset_ranges, summarise, on_progress)
                found = {ref: set(offsets) for ref, _, (offsets,) in self._index.groups()}
        except TransientError as error:
            raise SearchIncomplete(
                f"The search needs the schema registry: {str(error).rstrip('.')}. Try again when it is back."
            ) from None
        return {ref: found.get(ref, set()) for ref in offset_ranges}


class SearchCache:
    """Holds the searches that were used last."""

    def __init__(self) -> None:
        self._searches: OrderedDict[tuple[str, str], Search] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, context: OpsContext, stage: str, filters: Filters) -> Search:
        """Return the search with these filters. Each stage has searches of its own, and so has the DLQ."""
        key = stage, repr(sorted(filters.items()))
        with self._lock:
            search = self._searches.setdefault(key, Search(context.names.group, filters))
            self._searches.move_to_end(key)
            if len(self._searches) > _MAX_SEARCHES:
                self._searches.popitem(last=False)
        return search
