"""Reads and writes the ledger topics, which record replays, discards and commands to running stages."""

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

_MAX_RANGES = 10_000  # This keeps an entry well under Kafka's record size limit.


class LedgerReader:
    """Reads one group's entries from ledger topics, and remembers how far it has read."""

    def __init__(self, cluster: Cluster, group: str, ledgers: Iterable[str]) -> None:
        self._cluster = cluster
        self._group = group
        self._ledgers = list(ledgers)
        self._positions: dict[tuple[str, PartitionRef], int] = {}

    def read(self) -> Iterator[Entry]:
        """Yield the group's entries written since the last complete read. Missing ledgers are skipped."""
        topics = self._cluster.topics(self._ledgers)
        offset_ranges = self._cluster.offset_ranges(
            (ref for topic in topics.values() for ref in topic.refs), committed=True
        )
        position_keys = {ref: (topics[ref[0]].id, ref) for ref in offset_ranges}
        unread = {
            ref: OffsetRange(
                max(offset_range.first, self._positions.get(position_keys[ref], 0)), offset_range.end
            )
            for ref, offset_range in offset_ranges.items()
        }
        with closing(scan(self._cluster.clients, self._group, unread)) as records:
            for record in records:
                entry = decode_entry(record.value)
                if entry and entry.group == self._group:
                    yield entry
        self._positions = {
            position_keys[ref]: offset_range.end for ref, offset_range in offset_ranges.items()
        }


class LedgerWriter:
    """Appends one group's entries to ledger topics, each marked with the current user and host."""

    def __init__(self, sender: Sender, group: str) -> None:
        self._sender = sender
        self._group = group
        self._author = _user_at_host()

    def write(self, ledger: str, action: Action, topic: Topic, partition: int, offsets: Ranges) -> None:
        """Record `action` for offsets in a partition of `topic`, and wait for the broker to acknowledge it.

        Raises RedriveError if the write fails.
        """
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
            )
            self._sender.send(ledger, self._group.encode(), entry.encode())
        self._sender.flush()


def _user_at_host() -> str:
    user = "unknown"
    with suppress(KeyError, OSError):  # The user in a container may have no name.
        user = getpass.getuser()
    return f"{user}@{socket.gethostname()}"
