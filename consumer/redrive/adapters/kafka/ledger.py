"""Reads and writes the ledger topics, which record replays, discards and commands to running stages."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from msgspec import UNSET

from redrive.adapters.kafka.admin.cluster import Cluster, OffsetRange, PartitionRef, Topic
from redrive.adapters.kafka.author import author, command_id
from redrive.adapters.kafka.consume.scan import scan
from redrive.adapters.kafka.consume.witnesses import take_witnesses
from redrive.adapters.kafka.produce.sender import Sender
from redrive.adapters.log import log
from redrive.core.model.errors import RedriveError
from redrive.core.model.record import Record
from redrive.core.stored.control import Directive, decode_directive
from redrive.core.stored.ledger import Action, Entry, NewerEntry, decode_entry
from redrive.core.stored.replay_counts import ReplayCounts, decode_replay_counts
from redrive.core.stored.witness import Witness
from redrive.core.util.ranges import Ranges

_MAX_RANGES = 10_000  # This keeps an entry well under Kafka's record size limit.


class LedgerReader:
    """Reads one group's entries from ledger topics, and remembers how far it has read."""

    def __init__(self, cluster: Cluster, group: str, ledgers: Iterable[str]) -> None:
        self._cluster = cluster
        self._group = group
        self._ledgers = list(ledgers)
        self._topic_ids: dict[str, str] = {}
        self._read: dict[PartitionRef, OffsetRange] = {}
        self._refusal: str | None = None

    def read(
        self,
        on_restart: Callable[[], None] | None = None,
        on_directive: Callable[[Directive, Record], None] | None = None,
        on_report: Callable[[ReplayCounts], None] | None = None,
    ) -> Iterator[Entry]:
        """Yield the group's entries written since the last complete read. Missing ledgers are skipped.

        Entries that were read before can vanish, because they expire or their ledger is deleted. If that has
        happened and `on_restart` is given, it is called, and all remaining entries are yielded again.

        Operators' directives are not yielded. `on_directive` is given each of them, with its record.
        Likewise, `on_report` is given the replicas' reports on replays.

        Raises NewerEntry, after the last entry, if one of the group's entries has a newer version.
        """
        topics = self._cluster.topics(self._ledgers)
        topic_ids = {name: topic.id for name, topic in topics.items()}
        held = self._cluster.offset_ranges(
            (ref for topic in topics.values() for ref in topic.refs), committed=True
        )
        deleted = {name for name, known in self._topic_ids.items() if topic_ids.get(name) != known}
        read = {ref: offsets for ref, offsets in self._read.items() if ref[0] not in deleted}
        expired = any(held[ref].first > offsets.first for ref, offsets in read.items() if ref in held)
        refusal = self._refusal
        if on_restart and (deleted or expired):
            on_restart()
            read, refusal = {}, None
        unread = {
            ref: OffsetRange(max(first, read[ref].end if ref in read else 0), end)
            for ref, (first, end) in held.items()
        }
        with closing(scan(self._cluster.clients, self._group, unread)) as records:
            for record in records:
                try:
                    entry = decode_entry(record.value, self._group, record.key)
                except NewerEntry as error:
                    entry, refusal = None, f"{record.location}: {error}"
                if entry:
                    yield entry
                elif on_directive and (directive := decode_directive(record.value, self._group)):
                    on_directive(directive, record)
                elif on_report and (report := decode_replay_counts(record.value, self._group)):
                    on_report(report)
        self._topic_ids, self._read, self._refusal = topic_ids, held, refusal
        for name in sorted(deleted):
            text = f"The ledger {name} was deleted, so replayed and discarded dead letters are pending again"
            log(logging.WARNING, text, topic=name)
        if refusal:
            raise NewerEntry(refusal)

    def skip(self, ref: PartitionRef, offset: int) -> bool:
        """Pass over an entry that the caller wrote itself, if it is the next one to read.

        This saves the next `read` from creating a consumer, unless someone else has written too. Returns
        whether every earlier entry of that ledger has been read.
        """
        if (read := self._read.get(ref)) and read.end == offset:
            self._read[ref] = OffsetRange(read.first, offset + 1)
            return (ref[0], 1) not in self._read  # Another partition may have unread entries.
        return False


class LedgerWriter:
    """Appends one group's entries to ledger topics, each marked with the current user and host.

    One writer serves one command. `note` and `transformed` go into each of its entries.
    """

    def __init__(
        self, cluster: Cluster, sender: Sender, group: str, note: str = "", *, transformed: bool = False
    ) -> None:
        self._command = command_id()
        self._note = note
        self._transformed = transformed
        self._cluster = cluster
        self._witnesses: dict[tuple[Topic, int], Witness | None] = {}
        self._sender = sender
        self._group = group
        self._author = author()

    def write(
        self,
        ledger: str,
        action: Action,
        topic: Topic,
        partition: int,
        offsets: Ranges,
        handler: str = "",
        *,
        old_id: str = "",
    ) -> list[tuple[PartitionRef, int]]:
        """Record `action` for offsets in a partition of `topic`, and wait for the broker to acknowledge it.

        `handler` limits a command to one handler's retries in place. `old_id` is the id that an adoption
        replaces.

        Returns the partition and offset of each entry in the ledger. Raises RedriveError if the write fails.
        """
        positions: list[tuple[PartitionRef, int]] = []

        def acknowledged(number: int, offset: int) -> None:
            positions.append(((ledger, number), offset))

        needs_witness = offsets and topic.id and action not in (Action.PURGE, Action.IMPORT, Action.ADOPT)
        witness = self._witness(topic, partition, offsets[-1][1]) if needs_witness else None
        for start in range(0, len(offsets), _MAX_RANGES):
            entry = Entry(
                action=action,
                group=self._group,
                by=self._author,
                at=int(time.time() * 1000),
                topic=topic.name,
                topic_id=topic.id,
                partition=partition,
                offsets=list(offsets[start : start + _MAX_RANGES]),
                handler=handler or UNSET,
                command=self._command,
                note=self._note,
                transformed=self._transformed,
                witness=witness.encode() if witness else "",
                old_id=old_id,
            )
            self._sender.send(ledger, self._group.encode(), entry.encode(), acknowledged=acknowledged)
        self._sender.flush()
        return positions

    def _witness(self, topic: Topic, partition: int, end: int) -> Witness | None:
        """The partition's last record serves all batches of a command. Else the one below `end` does."""
        key, ref = (topic, partition), (topic.name, partition)
        if key not in self._witnesses:
            found: dict[PartitionRef, Witness] = {}
            try:
                for below in (sys.maxsize, end):  # An aborted transaction may fill the partition's end.
                    found = found or take_witnesses(
                        self._cluster, self._group, {ref: below}, {topic.name: topic.id}
                    )
            except RedriveError as error:
                # A replay has already sent these records, so they must be marked even without a witness.
                log(
                    logging.WARNING,
                    "Cannot read a witness for the ledger",
                    effect="If the topic gets a new id, "
                    "this action may count only after `redrive topics adopt`",
                    topic=topic.name,
                    cause=str(error),
                )
            self._witnesses[key] = found.get(ref)
        return self._witnesses[key]
