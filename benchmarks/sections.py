"""The benchmark's sections.

Each section is a generator. For every run it yields the row's name, a label for what was measured, the unit
and the figure.
"""

import tempfile
import time
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.memory import memory
from benchmarks.peers import PEERS
from benchmarks.runner import KEYS, RELEASED, payload
from benchmarks.table import ALL_LEVELS, EMPTY, FAILS_ONCE
from benchmarks.workloads import percentiles
from redrive.adapters.kafka.clients import _PRODUCER_DEFAULTS
from tests.support.redis import RedisServer
from tests.support.waiting import wait_until

MILLION = 1_000_000
RATE = "records/s"


def _systems_for(work, *, released=False):
    """Returns (label, system, workload) for Redrive and for each peer that supports the workload."""
    systems = [(name, name, work) for name in (["Redrive", RELEASED] if released else ["Redrive"])]
    for name, peer in PEERS.items():
        if work in peer.workloads:
            note = peer.workloads[work]
            systems.append((f"{name} ({note})" if note else name, name, work))
    return systems


def _compare(runner, row, systems, topic, **spec):
    """Alternates between the systems, so that a slow period of the machine affects them all equally."""
    for _ in range(runner.runs):
        for label, system, work in systems:
            yield row, label, RATE, runner.run(system, work, topic, **spec)["rate"]


def empty(runner):
    topic, spec = runner.topic(MILLION), {"count": MILLION, "warmup": 20_000}
    variants = [("Redrive, async", "Redrive", "nothing_async"), ("Redrive, with Redis", "Redrive", "redis")]
    with tempfile.TemporaryDirectory() as directory, RedisServer(Path(directory), 'save ""') as redis:
        systems = variants + _systems_for("nothing", released=True)
        yield from _compare(runner, EMPTY, systems, topic, redis_url=redis.url, **spec)
    yield from _compare(runner, "Empty batch handler", _systems_for("batch"), topic, **spec)


def waiting_handlers(runner):
    compare = partial(_compare, runner, topic=runner.topic(MILLION))
    yield from compare("10 ms of I/O", _systems_for("io"), count=30_000, warmup=500, concurrency=64)
    yield from compare(
        "50 ms of async I/O", _systems_for("async_io"), count=120_000, warmup=10_000, concurrency=1000
    )


def failures(runner):
    # No system gets near the end of this topic, so each rate is that of first attempts and retries together.
    spec = {
        "count": MILLION,
        "warmup": 3000,
        "seconds": 1.5 * runner.seconds,
        **_how_redrive_produces(runner),
    }
    systems = _systems_for("fail_once", released=True)
    yield from _compare(runner, FAILS_ONCE, systems, runner.topic(MILLION), **spec)
    # These runs are timed whole, because `main` can run far ahead of the last level.
    spec = {"count": 10_000, "warmup": 0, "whole": True}
    systems = _systems_for("every_level", released=True)
    yield from _compare(runner, ALL_LEVELS, systems, runner.topic(10_000), **spec)


def _how_redrive_produces(runner):
    """Returns Redrive's producer settings and the headers of a real retry, for the bare retry loop."""
    process = runner.start("Redrive", "fail_once", runner.topic(2), count=2)
    runner.result(process)
    retry = runner.kafka.read(f"{process.group}-retry-fast")[0]
    return {
        "producer": _PRODUCER_DEFAULTS | {"acks": "all", "enable.idempotence": True},
        "headers": [(name, value.decode()) for name, value in retry.headers],
    }


def latency(runner):
    for share in (0, 0.1) * runner.runs:
        rng, topic, rate, count = Random(0), runner.name(), 1000, 7000
        runner.kafka.create(topic, 4)
        process = runner.start("Redrive", "latency", topic, count=count, warmup=2000, whole=True)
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
    row, rate, count = "From a retry's success to its key's next message, p99", 50, 500
    for place, delay_ms in [("held on `main`", 1000), ("in the waiting topic", 5000)] * runner.runs:
        process, topic = _start_blocking(runner, count=count, delay_ms=delay_ms)
        producer, start = runner.kafka.producer(linger_ms=0), time.time()
        for number in range(count):
            time.sleep(max(start + number / rate - time.time(), 0))
            for fail in (True, False):
                producer.produce(topic, payload(number, Random(number), fail=fail), str(number))
        producer.flush()
        yield row, place, "ms", runner.result(process)["ms"][990]
    for _ in range(runner.runs):
        process, topic = _start_blocking(runner, delay_ms=600_000)
        try:
            runner.kafka.send(*[payload(0, Random(0), fail=True)] * 2001, topic=topic, key="blocked")
            first, *_, last = moved = runner.kafka.read(f"{process.group}-retry-waiting", 2000)
        finally:
            process.kill()
        seconds = (last.timestamp - first.timestamp) / 1000
        yield "Moves of one blocked key", "Redrive", RATE, len(moved) / seconds


def _start_blocking(runner, **spec):
    runner.kafka.create(topic := runner.name(), 4)
    process = runner.start("Redrive", "next_of_key", topic, whole=True, **spec)
    for stage in ("", "-retry-fast", "-retry-waiting"):
        wait_until(lambda stage=stage: runner.kafka.members(process.group + stage) == [4])
    return process, topic


def lateness(runner):
    spec = {"count": 100_000, "delay_ms": 20_000, "jitter": 0.5, "whole": True}
    for _ in range(runner.runs):
        result = runner.run("Redrive", "lateness", runner.topic(100_000), **spec)
        yield "Retries of 20s ±50%", "Redrive: busiest second", RATE, result["busiest"]
        yield from _lateness_rows("Retries of 20s ±50%", "Redrive", result["ms"])
    result = runner.run("Spring Kafka", "lateness", runner.topic(100_000), **spec)
    # The first 5,000 retries are left out, because they ran on a cold JVM.
    yield from _lateness_rows(
        "Retries of 20s ±50%", "Spring Kafka", percentiles(result["lateness_ms"][5000:])
    )


def _lateness_rows(row, system, ms):
    yield row, f"{system}: least lateness", "ms", ms[0]
    yield row, f"{system}: p99 lateness", "ms", ms[990]
    yield "lateness", system, "percentiles", ms


def resting(runner):
    for _ in range(runner.runs):
        topic = runner.topic(10_000)
        pair = [runner.start("Redrive", "resting", topic, failing=each) for each in (False, True)]
        idle, waiting = map(runner.result, pair)
        yield "Idle", "Redrive", "% of a core", 100 * idle["core"]
        yield "10,000 waiting retries", "memory beyond an idle service", "MB", waiting["mb"] - idle["mb"]
    retries = runner.kafka.read(f"{pair[1].group}-retry-fast")
    largest = max(sum(len(name) + len(value) for name, value in each.headers) for each in retries)
    yield "10,000 waiting retries", "headers of each", "bytes", largest


def million(runner):
    yield from _million_rows("1,000,000 retries of 5m ±50%", _retry_a_million(runner, seconds=300))


def overload(runner):
    """Measures retries that become due while failures on `main` still keep the process at 100% CPU.

    The delay is half of the time that `main` alone would need, so the first retries are due when a quarter
    of the records have failed.
    """
    spec = {"count": MILLION, "warmup": 3000, "delay_ms": 600_000}
    alone = runner.run("Redrive", "first_attempts", runner.topic(MILLION), **spec)["rate"]
    seconds = round(MILLION / alone / 2)
    result = _retry_a_million(runner, seconds)
    if "main_rate" not in result:
        raise RuntimeError(f"`main` finished before a retry of {seconds}s ran. Run again on a quiet machine.")
    row = f"1,000,000 retries of {seconds}s ±50%, due while `main` fills the CPU"
    yield from _million_rows(row, result)
    yield row, "retries that ran before `main` finished", "records", result["retried_beside_main"]
    yield row, "`main` while no retry runs", RATE, alone
    yield row, "`main` while retries run", RATE, result["main_rate"]


def _retry_a_million(runner, seconds):
    spec = {"count": MILLION, "delay_ms": seconds * 1000, "jitter": 0.5, "whole": True}
    return runner.run("Redrive", "lateness", runner.topic(MILLION), **spec)


def _million_rows(row, result):
    yield row, "most waiting at once", "records", result["most_waiting"]
    yield row, "peak memory", "MB", result["peak_mb"]
    yield row, "least lateness", "ms", result["ms"][0]
    yield row, "p99 lateness", "ms", result["ms"][990]


def scale(runner):
    shapes = {
        "100,000 records, 4 partitions, 1 KB": (100_000, 4, 1000),
        "10 × the records": (MILLION, 4, 1000),
        "10 × the partitions": (100_000, 40, 1000),
        "10 × the size": (100_000, 4, 10_000),
    }
    for name, shape in shapes.items():
        for _ in range(runner.runs):
            result = runner.run(
                "Redrive", "nothing", runner.topic(*shape), count=shape[0], warmup=5000, whole=True
            )
            yield "Scale: speed", name, RATE, result["rate"]
            yield "Scale: peak memory", name, "MB", result["peak_mb"]
    for replicas in (1, 2) * runner.runs:
        spec = {"group": runner.name(), "start": time.time() + 10, "concurrency": 64, "sleep": 0.05}
        processes = [
            runner.start("Redrive", "shared", runner.topic(MILLION), **spec) for _ in range(replicas)
        ]
        yield (
            "50 ms of I/O, concurrency 64",
            f"{replicas} × Redrive",
            RATE,
            sum(runner.result(p)["rate"] for p in processes),
        )


SECTIONS = {
    each.__name__: each
    for each in (
        empty,
        waiting_handlers,
        failures,
        latency,
        blocked_keys,
        lateness,
        resting,
        million,
        overload,
        scale,
        memory,
    )
}
