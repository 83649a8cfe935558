"""Records that are about to be written, kept on disk so that all can be checked before any is sent."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import msgspec

from redrive.adapters.kafka.admin.cluster import Cluster, PartitionRef
from redrive.core.model.errors import RedriveError
from redrive.core.model.record import Origin, RawHeaders


class SpooledRecord(NamedTuple):
    offset: int
    topic: str
    key: bytes | None
    value: bytes | None
    headers: RawHeaders


_decoder = msgspec.msgpack.Decoder(SpooledRecord)


class Spool:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._topics: set[str] = set()
        database.execute("PRAGMA journal_mode = OFF")
        database.execute(
            "CREATE TABLE records (dlq_partition, origin_topic, origin_partition, origin_offset, data)"
        )

    def add(self, ref: PartitionRef, origin: Origin, spooled: SpooledRecord) -> None:
        row = str(ref), origin.topic, origin.partition, float(origin.offset), msgspec.msgpack.encode(spooled)
        self._database.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)
        self._topics.add(spooled.topic)

    def require_topics(self, cluster: Cluster) -> None:
        if missing := self._topics - cluster.topics(self._topics).keys():
            cure = "Check the name; `redrive topics apply` creates the service's own topics."
            raise RedriveError(f"{', '.join(sorted(missing))} does not exist. {cure}")

    def as_added(self) -> Iterator[SpooledRecord]:
        return self._query("SELECT data FROM records ORDER BY rowid")

    def in_origin_order(self, ref: PartitionRef) -> Iterator[SpooledRecord]:
        """Jitter lets a key's messages reach the DLQ in any order. Their origins still tell the true one."""
        order = "origin_topic, origin_partition, origin_offset"
        self._database.execute(f"CREATE INDEX IF NOT EXISTS by_origin ON records (dlq_partition, {order})")
        return self._query(
            f"SELECT data FROM records WHERE dlq_partition = ? ORDER BY {order}, rowid", str(ref)
        )

    def _query(self, query: str, *values: str) -> Iterator[SpooledRecord]:
        return (_decoder.decode(data) for (data,) in self._database.execute(query, values))


@contextmanager
def open_spool() -> Iterator[Spool]:
    """SQLite deletes a nameless database even if the process is killed."""
    try:
        with closing(sqlite3.connect("")) as database:
            yield Spool(database)
    except sqlite3.Error as error:
        raise RedriveError(
            f"Cannot use a scratch file ({error}). Point TMPDIR at more room, or use --limit."
        ) from error
