"""Stores payments in PostgreSQL. Redrive calls `handle` for each record of the topic."""

from dataclasses import dataclass

import asyncpg

from redrive import BusinessError, Message

# Without the lock, workers that start together can collide while they create the table.
SCHEMA = """
SELECT pg_advisory_xact_lock(1);
CREATE TABLE IF NOT EXISTS payments (id text PRIMARY KEY, account text NOT NULL, cents bigint NOT NULL)
"""


@dataclass
class Payment:
    id: str
    account: str
    cents: int


async def handle(message: Message[Payment]) -> None:
    payment = message.value
    if payment.cents <= 0:
        raise BusinessError("the amount must be positive")
    pool: asyncpg.Pool = message.state
    # A message can be delivered twice, so the insert ignores an id that is already there.
    insert = "INSERT INTO payments VALUES ($1, $2, $3) ON CONFLICT (id) DO NOTHING"
    await pool.execute(insert, payment.id, payment.account, payment.cents)
