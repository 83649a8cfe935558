"""Keeps records in a scratch file, so that all of them can be checked before any is sent."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import msgspec

from redrive.adapters.kafka.admin.cluster import Cluster, PartitionRef
from redrive.core.model.errors import RedriveError
from redrive.core.model.record import Origin, RawHeaders


class SpooledRecord(NamedTuple):
    """A record that is ready to be written to `topic`. `offset` is that of its dead letter in the DLQ."""

    offset: int
    topic: str
    key: bytes | None
    value: bytes | None
    headers: RawHeaders


_decoder = msgspec.msgpack.Decoder(SpooledRecord)


class Spool:
    """Stores records in a temporary SQLite database, and returns them in the order for sending."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._topics: set[str] = set()
        database.execute("PRAGMA journal_mode = OFF")
        database.execute(
            "CREATE TABLE records (dlq_partition, origin_topic, origin_partition, origin_offset, data)"
        )

    def add(self, ref: PartitionRef, origin: Origin, spooled: SpooledRecord) -> None:
        """Store a record, with the DLQ partition that it belongs to and the origin to sort it by."""
        row = str(ref), origin.topic, origin.partition, float(origin.offset), msgspec.msgpack.encode(spooled)
        self._database.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)
        self._topics.add(spooled.topic)

    def require_topics(self, cluster: Cluster) -> None:
        """Raise `RedriveError` if the target topic of any record does not exist."""
        if missing := self._topics - cluster.topics(self._topics).keys():
            cure = "Check the name; `redrive topics apply` creates the service's own topics."
            raise RedriveError(f"{', '.join(sorted(missing))} does not exist. {cure}")

    def as_added(self) -> Iterator[SpooledRecord]:
        """Yield all records in the order in which they were added."""
        return self._query("SELECT data FROM records ORDER BY rowid")

    def in_origin_order(self, ref: PartitionRef) -> Iterator[SpooledRecord]:
        """Yield the records of one DLQ partition, sorted by origin.

        Jitter lets the messages of a key reach the DLQ in any order. Sorting restores their original order.
        """
        order = "origin_topic, origin_partition, origin_offset"
        self._database.execute(f"CREATE INDEX IF NOT EXISTS by_origin ON records (dlq_partition, {order})")
        return self._query(
            f"SELECT data FROM records WHERE dlq_partition = ? ORDER BY {order}, rowid", str(ref)
        )

    def _query(self, query: str, *values: str) -> Iterator[SpooledRecord]:
        return (_decoder.decode(data) for (data,) in self._database.execute(query, values))


@contextmanager
def open_spool() -> Iterator[Spool]:
    """Open an empty spool for the duration of a `with` block.

    The database has no name, so its file is removed even if the process is killed.
    """
    try:
        with closing(sqlite3.connect("")) as database:
            yield Spool(database)
    except sqlite3.Error as error:
        raise RedriveError(
            f"Cannot use a scratch file ({error}). Point TMPDIR at more room, or use --limit."
        ) from error
