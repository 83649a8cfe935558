"""The measurements. Each yields a row's name, a contestant, a figure's unit and one run's figure."""

import tempfile
import time
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.peers import PEERS
from benchmarks.runner import KEYS, payload
from benchmarks.workloads import percentiles
from tests.support.redis import RedisServer
from tests.support.waiting import wait_until

MILLION = 1_000_000
RATE = "records/s"


def _contestants(work):
    return [
        (who, who, work) for who in ["Redrive", *(name for name, peer in PEERS.items() if work in peer.works)]
    ]


def _race(arena, row, contestants, topic, **spec):
    """Run by run, so that a slow spell of the machine falls on all alike."""
    for _ in range(arena.runs):
        for label, who, work in contestants:
            yield row, label, RATE, arena.run(who, work, topic, **spec)["rate"]


def empty(arena):
    topic, spec = arena.topic(MILLION), {"count": MILLION, "warmup": 20_000}
    variants = [("Redrive, async", "Redrive", "nothing_async"), ("Redrive, with Redis", "Redrive", "redis")]
    with tempfile.TemporaryDirectory() as directory, RedisServer(Path(directory), 'save ""') as redis:
        contestants = variants + _contestants("nothing")
        yield from _race(arena, "Empty handler", contestants, topic, redis_url=redis.url, **spec)
    yield from _race(arena, "Empty batch handler", _contestants("batch"), topic, **spec)


def waiting_handlers(arena):
    race = partial(_race, arena, topic=arena.topic(MILLION))
    yield from race("10 ms of I/O", _contestants("io"), count=30_000, warmup=500, concurrency=64)
    yield from race(
        "50 ms of async I/O", _contestants("async_io"), count=120_000, warmup=10_000, concurrency=1000
    )


def failures(arena):
    # A new topic each time, because Spring Kafka names its retry topic after it.
    fresh = partial(arena.topic, 50_000, fresh=True)
    yield from _race(arena, "Every record fails once", _contestants("fail_once"), fresh, count=50_000)
    climb = "Every record climbs all four levels"
    yield from _race(arena, climb, _contestants("every_level"), arena.topic(12_000), count=12_000)


def latency(arena):
    for share in (0, 0.1) * arena.runs:
        rng, topic, rate, count = Random(0), arena.name(), 1000, 7000
        arena.kafka.create(topic, 4)
        process = arena.start("Redrive", "latency", topic, count=count, warmup=2000, whole=True)
        wait_until(lambda process=process: arena.kafka.members(f"{process.group}-retry-fast") == [4])
        producer, start = arena.kafka.producer(linger_ms=0), time.time()
        for number in range(count):
            time.sleep(max(start + number / rate - time.time(), 0))
            value = payload(number, rng, fail=rng.random() < share, sent=time.time())
            producer.produce(topic, value, f"vendor-{rng.randrange(KEYS)}")
        producer.flush()
        yield (
            "Healthy records' p99 latency at 1,000/s",
            f"{share:.0%} fail",
            "ms",
            arena.result(process)["ms"][990],
        )


def lateness(arena):
    spec = {"count": 100_000, "delay_ms": 20_000, "jitter": 0.5, "whole": True}
    for _ in range(arena.runs):
        result = arena.run("Redrive", "lateness", arena.topic(100_000), **spec)
        yield "Retries of 20s ±50%", "Redrive: busiest second", RATE, result["busiest"]
        yield from _spread("Retries of 20s ±50%", "Redrive", result["ms"])
    result = arena.run("Spring Kafka", "lateness", partial(arena.topic, 100_000, fresh=True), **spec)
    # Without the first, which ran on a cold JVM.
    yield from _spread("Retries of 20s ±50%", "Spring Kafka", percentiles(result["lateness_ms"][5000:]))


def _spread(row, who, ms):
    yield row, f"{who}: least lateness", "ms", ms[0]
    yield row, f"{who}: p99 lateness", "ms", ms[990]
    yield "lateness", who, "percentiles", ms


def resting(arena):
    for _ in range(arena.runs):
        topic = arena.topic(10_000)
        pair = [arena.start("Redrive", "resting", topic, failing=each) for each in (False, True)]
        idle, waiting = map(arena.result, pair)
        yield "Idle", "Redrive", "% of a core", 100 * idle["core"]
        yield "10,000 waiting retries", "memory beyond an idle service", "MB", waiting["mb"] - idle["mb"]
    retries = arena.kafka.read(f"{pair[1].group}-retry-fast")
    largest = max(sum(len(name) + len(value) for name, value in each.headers) for each in retries)
    yield "10,000 waiting retries", "headers of each", "bytes", largest


def million(arena, minutes=5):
    spec = {"count": MILLION, "delay_ms": minutes * 60_000, "jitter": 0.5, "whole": True}
    result = arena.run("Redrive", "lateness", arena.topic(MILLION), **spec)
    row = f"1,000,000 retries of {minutes}m ±50%"
    yield row, "most waiting at once", "records", result["most_waiting"]
    yield row, "peak memory", "MB", result["peak_mb"]
    yield row, "least lateness", "ms", result["ms"][0]
    yield row, "p99 lateness", "ms", result["ms"][990]


def overload(arena):
    """The retries come due while `main` still fills the core with failures."""
    return million(arena, minutes=3)


def scale(arena):
    shapes = {
        "100,000 records, 4 partitions, 1 KB": (100_000, 4, 1000),
        "10 × the records": (MILLION, 4, 1000),
        "10 × the partitions": (100_000, 40, 1000),
        "10 × the size": (100_000, 4, 10_000),
    }
    for name, shape in shapes.items():
        for _ in range(arena.runs):
            result = arena.run(
                "Redrive", "nothing", arena.topic(*shape), count=shape[0], warmup=5000, whole=True
            )
            yield "Scale: speed", name, RATE, result["rate"]
            yield "Scale: peak memory", name, "MB", result["peak_mb"]
    for replicas in (1, 2) * arena.runs:
        spec = {"group": arena.name(), "start": time.time() + 10, "concurrency": 64, "sleep": 0.05}
        processes = [arena.start("Redrive", "shared", arena.topic(MILLION), **spec) for _ in range(replicas)]
        yield (
            "50 ms of I/O, concurrency 64",
            f"{replicas} × Redrive",
            RATE,
            sum(arena.result(p)["rate"] for p in processes),
        )


SECTIONS = {
    each.__name__: each
    for each in (empty, waiting_handlers, failures, latency, lateness, resting, million, overload, scale)
}
