"""Carries replays and discards over to a DLQ that has a new id."""

import logging
from collections.abc import Iterable, Iterator, Mapping

from redrive.adapters.kafka.admin.cluster import OffsetRange, PartitionRef, Topic
from redrive.adapters.kafka.entry_matcher import EntryMatcher
from redrive.adapters.log import log
from redrive.core.stored.ledger import Action, Entry
from redrive.ops.base.context import OpsContext

_MARKS = (Action.REPLAY, Action.DISCARD)


class OldMarks:
    """Filters the ledger's entries for DLQs whose ids do not change during this object's life."""

    def __init__(self, context: OpsContext, topics: Mapping[str, Topic]) -> None:
        self.in_doubt: list[str] = []
        """The DLQs whose dead letters are pending again because of a new id, and have no newer mark."""
        self.has_unmatched = False
        """Whether some entry names an earlier id, and does not apply so far."""
        self._topics = topics
        self._matcher = EntryMatcher(context.cluster, context.names.group)
        # The entries from the first one with an earlier id on. It may come to apply later, through an
        # adoption or a copy that is still running. The newer entries must then be applied after it again.
        self._kept: list[Entry] = []
        self._applied: list[Entry] = []

    def forget(self) -> None:
        """The ledger is about to be read from its beginning."""
        self._kept, self._applied = [], []

    def applying(self, entries: Iterable[Entry], held: Mapping[PartitionRef, OffsetRange]) -> Iterator[Entry]:
        """Yield the entries to apply now, in order. `entries` are those that were written since last time."""
        for entry in entries:
            if (entry.topic, entry.partition) not in held:
                continue
            if self._kept or entry.topic_id != self._topics[entry.topic].id:
                self._kept.append(entry)
            else:
                yield entry
        applying, unmatched = self._matcher.match(self._kept, self._topics)
        known = len(self._applied) if applying[: len(self._applied)] == self._applied else 0
        yield from applying[known:]
        self._applied, self.has_unmatched = applying, bool(unmatched)
        self._report(unmatched, held)

    def _report(self, unmatched: list[Entry], held: Mapping[PartitionRef, OffsetRange]) -> None:
        doubted = {each.topic for each in unmatched if marks_any(each, held[each.topic, each.partition])}
        # An operator who has marked dead letters under the new id has accepted it.
        accepted = {
            each.topic
            for each in self._kept
            if each.action in _MARKS and each.topic_id == self._topics[each.topic].id
        }
        before, self.in_doubt = self.in_doubt, sorted(doubted - accepted)
        for topic in self.in_doubt:
            if topic not in before:
                text = f"{topic} has a new id, so its replays and discards no longer count"
                log(logging.ERROR, text, topic=topic, cure=adoption_cure(topic))


def marks_any(entry: Entry, held: OffsetRange) -> bool:
    """Return whether the entry gives a status to an offset in `held`."""
    return entry.action in _MARKS and any(
        max(start, held.first) < min(end, held.end) for start, end in entry.offsets
    )


def adoption_cure(topic: str) -> str:
    """Return the sentence that tells an operator how to get a DLQ's marks back."""
    return f"If its records kept their offsets, run `redrive topics adopt {topic}`."
