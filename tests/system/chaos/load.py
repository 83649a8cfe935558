"""Produces a steady stream of records, of which a third fail."""

import json
import threading
import time
from contextlib import contextmanager

# Maps (number of transient failures, whether the record is then rejected) to a weight out of 300. 11 failures
# exhaust the ladder.
SCRIPTS = {(0, False): 200, (1, False): 76, (2, False): 10, (4, False): 3, (11, False): 1, (0, True): 10}
MIN_RATE = 50


def record(rng):
    [(fail, reject)] = rng.choices(list(SCRIPTS), list(SCRIPTS.values()))
    # Slow calls make records finish out of offset order, and are likely to be running during a fault.
    script = {"fail": fail, "reject": reject, "sleep": 0.2 if rng.random() < 0.01 else 0}
    odd = [("twice", rng.randbytes(4)), ("null", None), ("twice", b""), ("redrive-attempts", b"7")]
    return {
        "key": None if rng.random() < 0.05 else b"\xff%d" % rng.randrange(500),
        "value": rng.choice([None, b""]) if rng.random() < 0.05 else rng.randbytes(rng.randrange(1, 100)),
        "headers": [("script", json.dumps(script).encode()), *odd[: rng.randrange(5)]],
    }


class Load:
    def __init__(self, kafka, rng):
        self.sent = 0
        self._topic, self._rng = kafka.topic, rng
        self._producer = kafka.producer(message_timeout_ms=0, linger_ms=20, reconnect_backoff_max_ms=1000)

    @contextmanager
    def running(self, records=0, seconds=1):
        """Sends `records` evenly over `seconds`, then continues at MIN_RATE until the `with` block ends."""
        stop = threading.Event()
        thread = threading.Thread(target=self._send, args=[stop, records, seconds])
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        assert self._producer.flush(120) == 0, "Kafka did not take the load"

    def _send(self, stop, records, seconds):
        began, before = time.monotonic(), self.sent
        while not stop.wait(0.1):
            elapsed = time.monotonic() - began
            spread = records * min(elapsed / seconds, 1) + MIN_RATE * max(elapsed - seconds, 0)
            while self.sent - before < max(spread, MIN_RATE * elapsed):
                self._producer.produce(self._topic, **record(self._rng))
                self.sent += 1
            self._producer.poll(0)
