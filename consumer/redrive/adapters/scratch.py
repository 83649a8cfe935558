"""Implements the scratch file, which holds the records that do not fit in the memory buffer.

It is an unnamed SQLite database under TMPDIR, so it disappears when the process ends.
"""

import logging
import sqlite3
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain

from redrive.adapters.log import Throttle

_PAGE_BYTES = 32_768
_RETRY_AFTER = 1.0
_MAX_ROWS = 10_000  # Each row binds two values, and SQLite allows 32,766 in a statement.


class ScratchFile:
    """Stores byte strings in numbered slots, in a file of at most `limit` bytes.

    Each statement is written to need only one SQLite step, because every step releases the GIL.
    """

    def __init__(self, limit: int, throttle: Throttle) -> None:
        self._limit = limit
        self._throttle = throttle
        self._database: sqlite3.Connection | None = None
        self._full_until = 0.0

    def put(self, pieces: Mapping[int, bytes]) -> bool:
        """Append each piece to its slot. Returns False, and stores nothing, if they cannot all be stored."""
        if time.monotonic() < self._full_until or len(pieces) > _MAX_ROWS:
            return False
        try:
            rows = ",".join(["(?,?)"] * len(pieces))
            self._open().execute(f"INSERT INTO pieces VALUES {rows}", list(chain(*pieces.items())))
        except sqlite3.Error as error:
            self._full_until = time.monotonic() + _RETRY_AFTER
            self._log_failure(
                "The scratch file takes no more, so retries beyond the buffer may be late", error
            )
            return False
        return True

    def take(self, slot: int) -> bytes:
        """Empty a slot and return its pieces joined together.

        After a database error this discards the whole file and returns no bytes. The caller then reads the
        records from Kafka again.
        """
        try:
            joined = "SELECT CAST(group_concat(data, '') AS BLOB) FROM pieces WHERE slot = ?"
            (data,) = self._open().execute(joined, [slot]).fetchone()
            self._open().execute("DELETE FROM pieces WHERE slot = ?", [slot])
        except sqlite3.Error as error:
            self._log_failure("The scratch file is lost, so its records are read from Kafka again", error)
            self.close()
            return b""
        return data or b""

    def drop(self, slots: list[int]) -> None:
        """Delete the contents of the slots."""
        with suppress(sqlite3.Error):  # Deleting only frees space, so a failure is harmless.
            # Each slot gets its own statement, because a statement's journal is kept in memory.
            for slot in slots:
                self._open().execute("DELETE FROM pieces WHERE slot = ?", [slot])

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _open(self) -> sqlite3.Connection:
        if self._database is None:
            database = sqlite3.connect("", isolation_level=None, check_same_thread=False, cached_statements=4)
            database.executescript(
                f"""
                PRAGMA page_size = {_PAGE_BYTES};
                PRAGMA cache_size = 32;
                PRAGMA journal_mode = MEMORY;
                PRAGMA secure_delete = OFF;
                CREATE TABLE pieces (slot, data);
                CREATE INDEX by_slot ON pieces (slot);
                PRAGMA max_page_count = {max(self._limit // _PAGE_BYTES, 1)};
                """
            )
            self._database = database
        return self._database

    def _log_failure(self, text: str, error: sqlite3.Error) -> None:
        self._throttle.log(
            logging.WARNING, text, cause=str(error), cure="Check buffer.scratch, and TMPDIR's room"
        )
