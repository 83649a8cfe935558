"""The demo's last part: a short outage that the adaptive breaker rides out."""

import time

from redrive.adapters.kafka.produce.sender import Sender
from redrive.config.model import Config
from redrive.core.model.errors import RedriveError
from redrive.core.model.message import Message
from redrive.ops.api import DeadLetters

TOPIC = "payments"
_EVENTS = 200
_SECONDS = 3.0
_TIMEOUT = 25.0


class Outage:
    """A second sample service. Its ladder lasts well under a second, so the outage would exhaust it."""

    def __init__(self) -> None:
        self._down_until: float | None = None
        self._failed_calls = 0
        self._handled: set[int] = set()
        self.config = Config(
            group="payment-service",
            topics=[TOPIC],
            handler=self._handle,
            retry_levels=[{"delay": "200ms"}],
        )

    def show(self, config: Config, sender: Sender) -> None:
        """Send events while the bank is down, and tell what became of them. `config` names the broker."""
        print(f"\nNow a bank is down for {_SECONDS:g}s, while {_EVENTS} payments arrive.")
        print(
            "Their retries would run out after 0.6s, but the breaker sees the outage and holds them.\n",
            flush=True,
        )
        for number in range(_EVENTS):
            sender.send(TOPIC, b"%d" % number, b"%d" % number)
        sender.flush()
        deadline = time.monotonic() + _TIMEOUT
        while len(self._handled) < _EVENTS:
            if time.monotonic() > deadline:
                raise RedriveError("The demo did not finish in time. Is this machine very busy?")
            time.sleep(0.05)
        with DeadLetters(config) as letters:
            dead = letters.stats().pending
        print(f"The breaker held the payments and probed the bank: only {self._failed_calls} calls failed.")
        print(f"{len(self._handled)} handled, {dead} dead letters.")

    def _handle(self, message: Message[int]) -> None:
        self._down_until = self._down_until or time.monotonic() + _SECONDS
        if time.monotonic() < self._down_until:
            self._failed_calls += 1
            raise ConnectionError("the bank refuses connections")
        self._handled.add(message.value)
