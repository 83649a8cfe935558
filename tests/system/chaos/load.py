"""Produces records, at a steady rate or to keep a backlog. A third of them fail in each handler."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.system.chaos.handler import HANDLERS, script_header

# Maps (number of transient failures, whether the record is then rejected) to a weight out of 300. 11 failures
# exhaust the ladder.
SCRIPTS = {(0, False): 200, (1, False): 76, (2, False): 10, (4, False): 3, (11, False): 1, (0, True): 10}
MIN_RATE = 50


def record(rng, *, fan_out=False):
    """Returns a record for the first handler. With `fan_out`, each other handler gets half of the records."""
    first, *others = HANDLERS
    handlers = [first, *(each for each in others if fan_out and rng.random() < 0.5)]
    odd = [("twice", rng.randbytes(4)), ("null", None), ("twice", b""), ("redrive-attempts", b"7")]
    return {
        "key": None if rng.random() < 0.05 else b"\xff%d" % rng.randrange(500),
        "value": rng.choice([None, b""]) if rng.random() < 0.05 else rng.randbytes(rng.randrange(1, 100)),
        "headers": [*((script_header(each), _script(rng)) for each in handlers), *odd[: rng.randrange(5)]],
    }


def _script(rng):
    [(fail, reject)] = rng.choices(list(SCRIPTS), list(SCRIPTS.values()))
    # Slow calls make records finish out of offset order, and are likely to be running during a fault.
    return json.dumps({"fail": fail, "reject": reject, "sleep": 0.2 if rng.random() < 0.01 else 0}).encode()


class Load:
    def __init__(self, kafka, rng):
        self.sent = 0
        self._kafka, self._rng = kafka, rng
        self._producer = kafka.producer(message_timeout_ms=0, linger_ms=20, reconnect_backoff_max_ms=1000)

    def running(self, records=0, seconds=1):
        """Sends `records` evenly over `seconds`, then continues at MIN_RATE until the `with` block ends."""
        began, before = time.monotonic(), self.sent

        def total():
            elapsed = time.monotonic() - began
            spread = records * min(elapsed / seconds, 1) + MIN_RATE * max(elapsed - seconds, 0)
            return before + max(spread, MIN_RATE * elapsed)

        return self._sending(total, interval=0.1, fan_out=False)

    def keeping_backlog(self, records):
        """Keeps the source topic's lag at `records` until the `with` block ends. The records fan out."""

        def total():
            return records + sum(each.offset for each in self._kafka.commits(topic=self._kafka.topic))

        return self._sending(total, interval=0.5, fan_out=True)

    @contextmanager
    def _sending(self, total, *, interval, fan_out):
        """Every `interval` seconds, sends records until `total()` have been sent in all."""
        stop = threading.Event()

        def send():
            while not stop.wait(interval):
                wanted = total()
                while self.sent < wanted:
                    self._producer.produce(self._kafka.topic, **record(self._rng, fan_out=fan_out))
                    self.sent += 1
                self._producer.poll(0)

        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(send)
            try:
                yield
            finally:
                stop.set()
                sending.result()
        assert self._producer.flush(120) == 0, "Kafka did not take the load"
