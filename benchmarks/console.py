"""Measures the console's page load times with 200,000 dead letters: python -m benchmarks.console"""

import re
import subprocess
import sys
import time
from random import Random
from urllib.request import urlopen

from benchmarks.kafka import kafka_address
from benchmarks.runner import payload
from tests.support.kafka import Kafka
from tests.support.letters import letter, prepare
from tests.support.waiting import wait_until

COUNT = 200_000


def fill(kafka):
    """Fills the DLQ. One cause is rare, so its page must fetch records from all over the topic."""
    value = payload(0, Random(0))
    prepare(kafka, partitions=4)
    kinds = ({"error_type": "Rare"} if n % 2000 == 0 else {} for n in range(COUNT))
    letters = (letter(kafka, n, key=str(n), value=value, **kind) for n, kind in enumerate(kinds))
    kafka.send_all(letters, kafka.dlq, compression_type="lz4")


def measure(url, kafka):
    def get(path):
        started = time.perf_counter()
        return urlopen(url + path).read().decode(), time.perf_counter() - started

    started = time.perf_counter()
    causes = wait_until(
        lambda: time.sleep(0.5) or re.findall(r'href="(/letters\?cause=\w+)"', get("/")[0]), 300
    )
    print(f"{time.perf_counter() - started:6.2f} s  the first scan")
    for path in ["/", *causes, "/letters?page=4000", f"/letters/{kafka.dlq}:1:25000"]:
        print(f"{max(get(path)[1] for _ in range(5)):6.2f} s  {path}, the slowest of five")


if __name__ == "__main__":
    with kafka_address() as address:
        kafka = Kafka(address)
        fill(kafka)
        flags = ["-b", address, "-t", kafka.topic, "-g", kafka.group, "--listen", "127.0.0.1:0"]
        with subprocess.Popen(
            [sys.executable, "-m", "redrive", "console", *flags], stdout=subprocess.PIPE
        ) as console:
            try:
                measure(console.stdout.readline().decode().strip(), kafka)
            finally:
                console.terminate()
                kafka.delete(kafka.dlq)
