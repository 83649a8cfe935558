"""One broker, topics of sample records, and a way to run any contestant on them."""

import json
import subprocess
import sys
import time
import uuid
from pathlib import Path
from random import Random

from benchmarks.peers import PEERS
from tests.support.kafka import Kafka

KEYS = 5000
TRIES = 3
MOST_STOLEN = 0.03
SHORT = 30.0


def _ticks():
    """The processor time that went to other virtual machines, and all of it. Linux only."""
    ticks = [int(each) for each in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[7], sum(ticks)


def payload(number, rng, size=1000, **fields):
    """An order with eight lines for each kilobyte."""
    lines = [
        {
            "sku": f"sku-{rng.randrange(10**6):06}",
            "quantity": rng.randrange(99),
            "price": round(rng.random() * 99, 2),
            "note": f"{rng.getrandbits(128):032x}",
        }
        for _ in range(size // 125)
    ]
    order = {"id": number, **fields, "vendor": f"vendor-{number % KEYS}", "currency": "EUR", "lines": lines}
    return json.dumps(order | {"memo": "x" * (size - len(json.dumps(order)) - 12)}).encode()


class Arena:
    def __init__(self, address, runs):
        self.runs = runs
        self.kafka = Kafka(address)
        self._prefix = f"bench{uuid.uuid4().hex[:6]}"
        self._topics = {}

    def name(self):
        return f"{self._prefix}-{uuid.uuid4().hex[:8]}"

    def topic(self, count, partitions=4, size=1000, *, fresh=False):
        shape = count, partitions, size
        if fresh or shape not in self._topics:
            rng, name = Random(0), self.name()
            values = [payload(number, rng, size) for number in range(min(count, 20_000))]
            self.kafka.create(name, partitions)
            records = (
                {"key": f"vendor-{rng.randrange(KEYS)}", "value": values[n % len(values)]}
                for n in range(count)
            )
            self.kafka.send_all(records, name)
            self._topics[shape] = name
        return self._topics[shape]

    def start(self, who, work, topic, **spec):
        defaults = {
            "count": 0,
            "warmup": 1,
            "concurrency": 16,
            "delay_ms": 100,
            "jitter": 0,
            "group": self.name(),
        }
        spec = {"address": self.kafka.address, "topic": topic, "work": work, **defaults, **spec}
        own = [sys.executable, "-m", "benchmarks.workloads", json.dumps(spec)]
        process = subprocess.Popen(
            own if who == "Redrive" else PEERS[who].command(spec), stdout=subprocess.PIPE
        )
        process.group = spec["group"]
        return process

    def result(self, process):
        try:
            output, _ = process.communicate(timeout=900)
        finally:
            process.kill()
        return json.loads(output.splitlines()[-1])

    def run(self, who, work, topic, **spec):
        """`topic` is a name, or makes one. A short run that the hypervisor disturbed is made again."""
        for _ in range(TRIES):
            process = self.start(who, work, topic() if callable(topic) else topic, **spec)
            began, (stolen, total) = time.monotonic(), _ticks()
            result = self.result(process)
            stolen_after, total_after = _ticks()
            self.delete(process.group)
            if (
                stolen_after - stolen <= MOST_STOLEN * (total_after - total)
                or time.monotonic() - began > SHORT
            ):
                break
        return result

    def delete(self, prefix=None):
        names = [name for name in self.kafka.topics() if name.startswith(prefix or self._prefix)]
        for deleted in self.kafka.admin.delete_topics(names).values() if names else ():
            deleted.result()
