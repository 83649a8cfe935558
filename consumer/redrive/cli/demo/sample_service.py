"""Defines the demo's handlers. One posts vendor events to an unreliable ERP system, and one calls a bank."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

from redrive.core.model.errors import BusinessError
from redrive.core.model.message import Message


@dataclass
class VendorEvent:
    """The payload of a sample event."""

    id: str
    vendor: str
    amount: float


@dataclass(frozen=True)
class Scenario:
    """One vendor in the demo: how many events it sends, and what goes wrong with them."""

    vendor: str
    events: int
    problem: str


SCENARIOS = [
    Scenario("acme", 40, "nothing is wrong"),
    Scenario("echo-exports", 2, "the same event, sent twice"),
    Scenario("flaky-freight", 6, "the ERP times out twice"),
    Scenario("slow-steel", 3, "the ERP is busy for a while"),
    Scenario("outage-ore", 3, "the ERP is down for longer"),
    Scenario("offline-oil", 2, "its ERP stays down"),
    Scenario("refunds-r-us", 2, "the amount is negative"),
    Scenario("newcomer", 1, "a bug in the handler"),
    Scenario("garbled", 1, "the payload is not JSON"),
]
ORDER, ORDER_STEPS = "order-7", ["placed", "paid", "shipped"]


def events() -> Iterator[tuple[bytes, bytes]]:
    """Yield the key and the value of each event. Only an order's events, and duplicates, share a key."""
    for step in ORDER_STEPS:
        yield ORDER.encode(), _payload(step, ORDER)
    for scenario in SCENARIOS:
        for number in [0] * scenario.events if scenario.vendor == "echo-exports" else range(scenario.events):
            id = f"{scenario.vendor}-{number}"
            value = _payload(id, scenario.vendor, -50 if scenario.vendor == "refunds-r-us" else 100 + number)
            yield id.encode(), value[: 20 if scenario.vendor == "garbled" else None]


def more_events() -> Iterator[tuple[bytes, bytes]]:
    """Yield an endless stream of events that all succeed eventually."""
    vendors = cycle(["acme", "flaky-freight", "acme", "slow-steel", "acme", "outage-ore"])
    for number, vendor in enumerate(vendors):
        yield b"more-%d" % number, _payload(f"more-{number}", vendor)


def _payload(id: str, vendor: str, amount: int = 100) -> bytes:
    return json.dumps({"id": id, "vendor": vendor, "amount": amount}).encode()


class Erp:
    """A fake ERP system that fails as the scenarios describe. It records each call and each success."""

    def __init__(self) -> None:
        self.calls: list[str] = []
        self.posted: list[str] = []
        self.order: list[str] = []
        self._down = {"offline-oil"}
        self._accounts = {scenario.vendor: number for number, scenario in enumerate(SCENARIOS)} | {ORDER: 99}
        del self._accounts["newcomer"]

    def fix(self) -> None:
        """End the outage and fix the missing account, so that a replay of those dead letters succeeds."""
        self._down.clear()
        self._accounts["newcomer"] = len(SCENARIOS)

    def handle(self, message: Message[VendorEvent]) -> None:
        """Post one event, or raise the error of its vendor's scenario. This is the demo's handler."""
        event = message.value
        self.calls.append(event.vendor)
        if event.amount < 0:
            raise BusinessError("negative amount")
        account = self._accounts[event.vendor]
        if event.vendor in self._down:
            raise ConnectionError(f"the ERP of account {account} refuses connections")
        timeouts = {"flaky-freight": 2, "slow-steel": 5, "outage-ore": 8}.get(event.vendor, 0)
        if message.attempt <= (9 if event.id == "placed" else timeouts):
            raise TimeoutError("the ERP did not answer")
        if event.vendor == ORDER:
            self.order.append(f"{event.id} (attempt {message.attempt})")
        self.posted.append(event.vendor)


class Bank:
    """A fake bank that is down for `OUTAGE` seconds from its first call."""

    OUTAGE = 3.0

    def __init__(self) -> None:
        self.failed_calls = 0
        self.handled: set[int] = set()
        self._down_until: float | None = None

    def handle(self, message: Message[int]) -> None:
        """Make one payment."""
        self._down_until = self._down_until or time.monotonic() + self.OUTAGE
        if time.monotonic() < self._down_until:
            self.failed_calls += 1
            raise ConnectionError("the bank refuses connections")
        self.handled.add(message.value)
