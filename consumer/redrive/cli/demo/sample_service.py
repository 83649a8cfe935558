"""The demo's service: it posts vendor events to an ERP that has its troubles."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

from redrive.core.model.errors import BusinessError
from redrive.core.model.message import Message


@dataclass
class VendorEvent:
    id: str
    vendor: str
    amount: float


@dataclass(frozen=True)
class Kind:
    vendor: str
    events: int
    trouble: str


KINDS = [
    Kind("acme", 40, "nothing is wrong"),
    Kind("echo-exports", 2, "the same event, sent twice"),
    Kind("flaky-freight", 6, "the ERP times out twice"),
    Kind("slow-steel", 3, "the ERP is busy for a while"),
    Kind("outage-ore", 3, "the ERP is down for long"),
    Kind("offline-oil", 2, "its ERP stays down"),
    Kind("refunds-r-us", 2, "the amount is negative"),
    Kind("newcomer", 1, "a bug in the handler"),
    Kind("garbled", 1, "the payload is not JSON"),
]


def events() -> Iterator[tuple[bytes, bytes]]:
    """Keys and values."""
    for kind in KINDS:
        for number in [0] * kind.events if kind.vendor == "echo-exports" else range(kind.events):
            amount = -50 if kind.vendor == "refunds-r-us" else 100 + number
            value = json.dumps({"id": f"{kind.vendor}-{number}", "vendor": kind.vendor, "amount": amount})
            yield kind.vendor.encode(), value.encode()[: 20 if kind.vendor == "garbled" else None]


def more_events() -> Iterator[tuple[bytes, bytes]]:
    """Without end, and of the kinds that succeed sooner or later."""
    for number, vendor in enumerate(
        cycle(["acme", "flaky-freight", "acme", "slow-steel", "acme", "outage-ore"])
    ):
        yield vendor.encode(), json.dumps({"id": f"more-{number}", "vendor": vendor, "amount": 100}).encode()


class Erp:
    def __init__(self) -> None:
        self.calls: list[str] = []
        self.posted: list[str] = []
        self._down = {"offline-oil"}
        self._accounts = {
            kind.vendor: number for number, kind in enumerate(KINDS) if kind.vendor != "newcomer"
        }

    def mend(self) -> None:
        self._down.clear()
        self._accounts["newcomer"] = len(KINDS)

    def handle(self, message: Message[VendorEvent]) -> None:
        event = message.value
        self.calls.append(event.vendor)
        if event.amount < 0:
            raise BusinessError("negative amount")
        account = self._accounts[event.vendor]
        if event.vendor in self._down:
            raise ConnectionError(f"the ERP of account {account} refuses connections")
        if message.attempt <= {"flaky-freight": 2, "slow-steel": 5, "outage-ore": 8}.get(event.vendor, 0):
            raise TimeoutError("the ERP did not answer")
        self.posted.append(event.vendor)
