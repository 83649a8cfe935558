"""Simulates a two-hour outage under two configs from topics/: python -m benchmarks.outage"""

from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from redrive.testing import Harness

SECONDS = 7200


class Result(NamedTuple):
    sent: int
    futile_calls: int
    handled: int
    dead_letters: int
    recovery: timedelta


def outage(config, per_second):
    """Sends records on virtual time while the handler fails, then lets it recover and drains the retries."""
    down, handled = True, set()

    def handle(message):
        if down:
            raise ConnectionError
        handled.add(message.value)

    harness = Harness(handle, Path(__file__).parents[1] / "topics" / config)
    futile = 0
    for number in range(sent := round(SECONDS * per_second)):
        harness.send(number, key=str(number % 5000))
        harness.advance(1 / per_second)
        futile += len(harness.calls)
        harness.calls.clear()
    down, ended = False, harness.now
    harness.drain()
    return Result(sent, futile, len(handled), len(harness.dead_letters), harness.now - ended)


if __name__ == "__main__":
    for name in ("outage-proof.yaml", "vendor-events.yaml"):
        print(name, outage(name, per_second=50), flush=True)
