"""Times `dlq stats` and `dlq replay` beside a bare loop: python -m benchmarks.dead_letters"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.kafka import kafka_address
from redrive.core.model.envelope import Envelope
from redrive.core.model.errors import Category
from redrive.core.model.failure import Failure
from redrive.core.model.ladder import Reason
from redrive.core.model.record import Origin
from redrive.core.stored.header_writer import write_block
from redrive.core.util.units import to_datetime
from tests.support.kafka import Kafka

PARTITIONS = 4
PAYLOAD_BYTES = 1024
MEMORY_LIMIT_MB = 300
# Ten times as many dead letters may take at most twelve times as long.
SLACK = 1.2
# The quickest way that was found to read every header: `poll` beats `consume`, and the client's default pause
# of a second after its queue has filled is turned off.
BARE_LOOP = """
import sys
from confluent_kafka import Consumer, TopicPartition

address, topic, partitions, letters = sys.argv[1:]
settings = {"fetch.queue.backoff.ms": 1, "fetch.wait.max.ms": 10, "queued.min.messages": 2000}
settings |= {"bootstrap.servers": address, "group.id": topic, "enable.auto.commit": False}
consumer = Consumer(settings)
consumer.assign([TopicPartition(topic, number, 0) for number in range(int(partitions))])
for _ in range(int(letters)):
    assert consumer.poll(30).headers()
consumer.close()
"""
# A child's peak memory starts at its parent's, so this small process starts and measures each command.
LAUNCHER = r"""
import os, sys, time

started = time.monotonic()
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(f"\n{time.monotonic() - started} {usage.ru_utime + usage.ru_stime} {peak / 1e6}", end="")
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def fill(address: str, topic: str, group: str, letters: int) -> None:
    """Fills the DLQ. Keys and error texts all differ, so any state kept for each shows in memory use."""
    producer = Kafka(address).producer(queue_buffering_max_kbytes=65_536, linger_ms=50)
    rng, now = random.Random(0), int(time.time() * 1000)
    for number in range(letters):
        offset, partition = divmod(number, PARTITIONS)
        failure = Failure(to_datetime(now), Category.BUSINESS, "BusinessError", f"Unknown vendor {number}")
        origin = Origin(topic, partition, offset, now)
        envelope = Envelope(group, "default", origin, 1, first_failed=now, failures=(failure,))
        headers = write_block(envelope.dead(Reason.NOT_RETRYABLE, "Traceback (most recent call last): ..."))
        # The payload is random, so that compression does not reduce the work.
        value = f'{{"id": {number}, "note": "{rng.randbytes(PAYLOAD_BYTES // 2).hex()}'[: PAYLOAD_BYTES - 2]
        while True:
            try:
                producer.produce(
                    f"{topic}-dlq", f'{value}"}}', f"vendor-{number}", partition, headers=headers
                )
                break
            except BufferError:
                producer.poll(0.05)
    producer.flush()


def run(kafka: Kafka, *arguments: str) -> tuple[Cost, str]:
    """Runs `redrive dlq` in a child process. Returns its resource use and its output."""
    service = ["-b", kafka.address, "-t", kafka.topic, "-g", kafka.group]
    return run_python("-m", "redrive", "dlq", *arguments, *service, "--json")


def run_python(*arguments: str) -> tuple[Cost, str]:
    command = [sys.executable, "-S", "-c", LAUNCHER, *arguments]
    output, _, cost = subprocess.check_output(command, text=True).rpartition("\n")
    return Cost(*map(float, cost.split())), output


@contextmanager
def filled(address: str, letters: int):
    kafka = Kafka(address)
    try:
        for topic in kafka.topic, kafka.fast, kafka.dlq:
            kafka.create(topic, PARTITIONS)
        fill(address, kafka.topic, kafka.group, letters)
        assert kafka.count(kafka.dlq) == letters
        yield kafka
    finally:
        for topic in [name for name in kafka.topics() if name.startswith(kafka.topic)]:
            kafka.delete(topic)


def measure(address: str, letters: int) -> dict[str, Cost]:
    with filled(address, letters) as kafka:
        loops, stats = [], []
        for _ in range(3):
            loops.append(run_python("-c", BARE_LOOP, address, kafka.dlq, str(PARTITIONS), str(letters))[0])
            cost, output = run(kafka, "stats")
            assert json.loads(output)["pending"] == letters, output
            stats.append(cost)
        return {"bare loop": sorted(loops)[1], "stats": sorted(stats)[1], "replay": replay(kafka, letters)}


def replay(kafka: Kafka, letters: int) -> Cost:
    # Under strict order, a replay would also need the source's records.
    with patch.dict(os.environ, REDRIVE_ORDERING="key"):
        cost, output = run(kafka, "replay", "--yes")
    assert json.loads(output)["done"] == kafka.count(kafka.fast) == letters, output
    return cost


def print_rows(letters: int, costs: dict[str, Cost]) -> dict[str, Cost]:
    for name, (seconds, cpu, peak) in costs.items():
        print(f"| {name} | {letters:,} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} |", flush=True)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--letters", type=int, default=1_000_000, help="in the larger DLQ")
    letters = parser.parse_args().letters
    print("| Command | Dead letters | Seconds | CPU seconds | Peak MB |\n|---|--:|--:|--:|--:|", flush=True)
    with kafka_address() as address:
        small, large = (print_rows(size, measure(address, size)) for size in (letters // 10, letters))
    print("The bare loop and stats are medians of three runs. Every time includes the start of the process.")
    print(f"stats: {large['stats'].seconds / large['bare loop'].seconds:.2f} times as long as the bare loop")
    del large["bare loop"]
    ratios = {name: large[name].seconds / small[name].seconds for name in large}
    for name, ratio in ratios.items():
        print(f"{name}: {ratio:.1f} times as long on 10 times the letters")
    if max(ratios.values()) > 10 * SLACK or max(cost.megabytes for cost in large.values()) >= MEMORY_LIMIT_MB:
        sys.exit(f"Beyond the limits: {MEMORY_LIMIT_MB} MB, and {10 * SLACK:.0f} times as long.")


if __name__ == "__main__":
    main()
