"""Lists the benchmark's sections, and holds those that measure Redrive's retries and its scale, once each.

Each section is a generator. For every run it yields the row's name, a label for what was measured, the unit
and the figure.
"""

import os
import subprocess
import sys
import time
from random import Random

from benchmarks import rates
from benchmarks.console import console, status
from benchmarks.memory import memory
from benchmarks.processes import processes
from benchmarks.rates import MILLION, RATE
from benchmarks.runner import KEYS, payload
from benchmarks.workloads import percentiles
from tests.support.waiting import wait_until


def latency(runner):
    for share in (0, 0.1):
        rng, topic, rate, count = Random(0), runner.name(), 1000, runner.sized(7000)
        runner.kafka.create(topic, 4)
        process = runner.start(
            "Redrive", "latency", topic, count=count, warmup=runner.sized(2000), whole=True
        )
        wait_until(lambda process=process: runner.kafka.members(f"{process.group}-retry-fast") == [4])
        producer, start = runner.kafka.producer(linger_ms=0), time.time()
        for number in range(count):
            time.sleep(max(start + number / rate - time.time(), 0))
            value = payload(number, rng, fail=rng.random() < share, sent=time.time())
            producer.produce(topic, value, f"vendor-{rng.randrange(KEYS)}")
        producer.flush()
        yield (
            "Healthy records' p99 latency at 1,000/s",
            f"{share:.0%} fail",
            "ms",
            runner.result(process)["ms"][990],
        )


def blocked_keys(runner):
    """`main` holds a blocked key's messages for three seconds, so only the longer delay has them moved."""
    row, rate, count = "From a retry's success to its key's next message, p99", 50, runner.sized(500)
    for place, delay_ms in [("held on `main`", 1000), ("in the waiting topic", 5000)]:
        process, topic = _start_blocking(runner, count=count, delay_ms=delay_ms)
        producer, start = runner.kafka.producer(linger_ms=0), time.time()
        for number in range(count):
            time.sleep(max(start + number / rate - time.time(), 0))
            for fail in (True, False):
                producer.produce(topic, payload(number, Random(number), fail=fail), str(number))
        producer.flush()
        yield row, place, "ms", runner.result(process)["ms"][990]
    (process, topic), count = _start_blocking(runner, delay_ms=600_000), runner.sized(1000)
    runner.kafka.send(*[payload(0, Random(0), fail=True)] * (count + 1), topic=topic, key="blocked")
    first, *_, last = moved = runner.kafka.read(f"{process.group}-retry-waiting", count)
    seconds = (last.timestamp - first.timestamp) / 1000
    yield f"{count:,} moves of one blocked key", "Redrive", RATE, len(moved) / seconds


def _start_blocking(runner, **spec):
    runner.kafka.create(topic := runner.name(), 4)
    process = runner.start("Redrive", "next_of_key", topic, whole=True, **spec)
    for stage in ("", "-retry-fast", "-retry-waiting"):
        wait_until(lambda stage=stage: runner.kafka.members(process.group + stage) == [4])
    return process, topic


def lateness(runner):
    spec = {"delay_ms": runner.sized(20_000), "jitter": 0.5, "whole": True}
    row, count = f"Retries of {spec['delay_ms'] / 1000:g}s ±50%", runner.sized(100_000)
    result = runner.run("Redrive", "lateness", runner.topic(count), count=count, **spec)
    yield row, f"Redrive, {count:,} retries: busiest second", RATE, result["busiest"]
    yield from _lateness_rows(row, f"Redrive, {count:,} retries", result["ms"])
    # Spring Kafka fails about 1,000 records a second, so more records would only make its run longer.
    count = runner.sized(15_000)
    result = runner.run("Spring Kafka", "lateness", runner.topic(count), count=count, **spec)
    # The first third is left out, because it ran on a cold JVM.
    ms = percentiles(result["lateness_ms"][count // 3 :])
    yield from _lateness_rows(row, f"Spring Kafka, {count:,} retries", ms)


def _lateness_rows(row, system, ms):
    yield row, f"{system}: least lateness", "ms", ms[0]
    yield row, f"{system}: p99 lateness", "ms", ms[990]
    yield "lateness", system, "percentiles", ms


def resting(runner):
    topic = runner.topic(count := runner.sized(10_000))
    pair = [runner.start("Redrive", "resting", topic, failing=each) for each in (False, True)]
    idle, waiting = map(runner.result, pair)
    yield "Idle", "Redrive", "% of a core", 100 * idle["core"]
    yield f"{count:,} waiting retries", "memory beyond an idle service", "MB", waiting["mb"] - idle["mb"]
    retries = runner.kafka.read(f"{pair[1].group}-retry-fast")
    largest = max(sum(len(name) + len(value) for name, value in each.headers) for each in retries)
    yield f"{count:,} waiting retries", "headers of each", "bytes", largest


def overload(runner):
    """Measures retries that become due while failures on `main` still keep the process at 100% CPU.

    The delay is half of the time that `main` alone would need, so the first retries are due when a quarter
    of the records have failed.
    """
    topic = runner.topic(count := runner.sized(500_000))
    spec = {"count": count, "warmup": runner.sized(3000), "delay_ms": 600_000}
    alone = runner.run("Redrive", "first_attempts", topic, **spec)["rate"]
    seconds = count / alone / 2
    spec = {"count": count, "delay_ms": round(seconds * 1000), "jitter": 0.5, "whole": True}
    result = runner.run("Redrive", "lateness", topic, **spec)
    if "main_rate" not in result:
        raise RuntimeError("`main` finished before the first retry ran. Run again on a quiet machine.")
    row = f"{count:,} retries of {seconds:.0f}s ±50%, due while `main` fills the CPU"
    yield row, "most waiting at once", "records", result["most_waiting"]
    yield row, "peak memory", "MB", result["peak_mb"]
    yield row, "least lateness", "ms", result["ms"][0]
    yield row, "p99 lateness", "ms", result["ms"][990]
    yield row, "retries that ran before `main` finished", "records", result["retried_beside_main"]
    yield row, "`main` while no retry runs", RATE, alone
    yield row, "`main` while retries run", RATE, result["main_rate"]


def scale(runner):
    few, many = runner.sized(100_000), runner.sized(MILLION)
    for count, partitions, size in [(few, 4, 1000), (many, 4, 1000), (few, 40, 1000), (few, 4, 10_000)]:
        topic = runner.topic(count, partitions, size)
        result = runner.run("Redrive", "nothing", topic, count=count, warmup=few // 20, whole=True)
        name = f"{count:,} records of {size // 1000} KB on {partitions} partitions"
        yield "Scale: speed", name, RATE, result["rate"]
        yield "Scale: peak memory", name, "MB", result["peak_mb"]


def dead_letters(runner):
    """Prints a table of its own. It runs apart, because a child's peak memory starts at its parent's."""
    command = [sys.executable, "-m", "benchmarks.dead_letters", "--letters", str(runner.sized(200_000))]
    subprocess.run(command, env=os.environ | {"TEST_KAFKA_ADDRESS": runner.kafka.address}, check=True)
    return ()


# The sections up to `status` measure the targets.
SECTIONS = {
    each.__name__: each
    for each in (
        rates.waiting_handlers,
        processes,
        rates.empty,
        rates.rare_failures,
        rates.failures,
        status,
        rates.tenants,
        rates.other_tools,
        lateness,
        overload,
        dead_letters,
        console,
        latency,
        blocked_keys,
        resting,
        scale,
        memory,
    )
}
