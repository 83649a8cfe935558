"""Tests the handler without Kafka. Run `python -m pytest` in this directory."""

import sqlite3
from unittest.mock import AsyncMock

from procurement import Ledger, VendorEvent, handle

from redrive import Category
from redrive.testing import Harness

INVOICE = {"id": "acme-1", "vendor": "acme", "amount": 249.5}


def test_an_invoice_is_posted_once_the_ledger_is_free():
    ledger = AsyncMock(Ledger)
    ledger.post.side_effect = [sqlite3.OperationalError("database is locked"), None]
    harness = Harness(handle, state=ledger)
    harness.send(INVOICE)
    harness.drain()
    assert [call.attempt for call in harness.calls] == [1, 2]
    ledger.post.assert_awaited_with(VendorEvent("acme-1", "acme", 249.5))
    assert harness.dead_letters == []


def test_a_negative_amount_is_dead_lettered_at_once():
    harness = Harness(handle, state=AsyncMock(Ledger))
    harness.send(INVOICE | {"amount": -1})
    [letter] = harness.dead_letters
    assert (letter.category, letter.attempts) == (Category.BUSINESS, 1)


def test_an_invoice_without_a_vendor_never_reaches_the_handler():
    harness = Harness(handle, state=AsyncMock(Ledger))
    harness.send({"id": "acme-1", "amount": 5})
    assert harness.calls == []
    assert harness.dead_letters[0].category is Category.DESERIALIZATION
