"""Reads and writes the ledger topics."""

import getpass
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

from redrive.adapters.kafka.admin.cluster import Cluster, OffsetRange, PartitionRef, Topic
from redrive.adapters.kafka.consume.scan import scan
from redrive.adapters.kafka.produce.sender import Sender
from redrive.core.stored.ledger import Action, Entry, decode_entry
from redrive.core.util.ranges import Ranges

_MOST_RANGES = 10_000  # keeps an entry well under Kafka's size limit


class LedgerReader:
    def __init__(self, cluster: Cluster, group: str, ledgers: Iterable[str]) -> None:
        self._cluster = cluster
        self._group = group
        self._ledgers = list(ledgers)
        self._positions: dict[tuple[str, PartitionRef], int] = {}

    def read(self) -> Iterator[Entry]:
        """The group's entries that this reader has yet to give. A ledger that does not exist has none."""
        topics = self._cluster.topics(self._ledgers)
        offset_ranges = self._cluster.offset_ranges(
            (ref for topic in topics.values() for ref in topic.refs), committed=True
        )
        topic_ids = {ref: (topics[ref[0]].id, ref) for ref in offset_ranges}
        unread = {
            ref: OffsetRange(
                max(offset_range.first, self._positions.get(topic_ids[ref], 0)), offset_range.end
            )
            for ref, offset_range in offset_ranges.items()
        }
        with closing(scan(self._cluster.clients, self._group, unread)) as records:
            for record in records:
                entry = decode_entry(record.value)
                if entry and entry.group == self._group:
                    yield entry
        self._positions = {topic_ids[ref]: offset_range.end for ref, offset_range in offset_ranges.items()}


class LedgerWriter:
    def __init__(self, sender: Sender, group: str) -> None:
        self._sender = sender
        self._group = group
        self._by = _operator()

    def write(self, ledger: str, action: Action, topic: Topic, partition: int, offsets: Ranges) -> None:
        """Returns once the broker has it."""
        for start in range(0, len(offsets), _MOST_RANGES):
            entry = Entry(
                action=action,
                group=self._group,
                by=self._by,
                at=int(time.time() * 1000),
                topic=topic.name,
                topic_id=topic.id,
                partition=partition,
                offsets=list(offsets[start : start + _MOST_RANGES]),
            )
            self._sender.send(ledger, self._group.encode(), entry.encode())
        self._sender.flush()


def _operator() -> str:
    user = "unknown"
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    return f"{user}@{socket.gethostname()}"
