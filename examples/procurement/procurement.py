"""Posts vendors' invoices to a ledger. SQLite stands in for the ERP, so nothing but Kafka is needed."""

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass

from redrive import BusinessError, Message


@dataclass
class VendorEvent:
    id: str
    vendor: str
    amount: float


class Ledger:
    def __init__(self, path: str) -> None:
        # SQLite calls block, so they run on their own thread and not on the shared event loop.
        self._thread = ThreadPoolExecutor(1)
        self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._database.execute("CREATE TABLE IF NOT EXISTS invoices (id TEXT PRIMARY KEY, vendor, amount)")

    async def post(self, event: VendorEvent) -> None:
        # A message can be delivered twice, so the insert ignores an id that is already there.
        insert = "INSERT OR IGNORE INTO invoices VALUES (?, ?, ?)"
        row = (event.id, event.vendor, event.amount)
        await asyncio.wrap_future(self._thread.submit(self._database.execute, insert, row))

    def close(self) -> None:
        self._thread.shutdown()
        self._database.close()


@asynccontextmanager
async def lifespan() -> AsyncIterator[Ledger]:
    ledger = Ledger(os.environ.get("LEDGER_PATH", "ledger.db"))
    try:
        yield ledger
    finally:
        ledger.close()


async def handle(message: Message[VendorEvent | None]) -> None:
    event = message.value
    if event is None:  # a tombstone
        return
    if event.amount < 0:
        raise BusinessError("negative amount")
    await message.state.post(event)  # "database is locked" climbs the ladder
