"""The sections that compare rates. Those with a target run several times, and the systems take turns."""

import tempfile
from pathlib import Path

from benchmarks.peers import PEERS
from benchmarks.table import ASYNC_IO, BATCH, BY_KEY, EMPTY, FAILS_ONCE, IO, RARE_FAILURES, STRICT, TENANTS
from redrive.adapters.kafka.clients import _PRODUCER_DEFAULTS
from tests.support.redis import RedisServer

MILLION = 1_000_000
RATE = "records/s"
# Maps each row to its number of records, those of the warm-up, and the concurrency.
SIZES = {
    EMPTY: (MILLION, 20_000, 16),
    BATCH: (MILLION, 20_000, 16),
    IO: (30_000, 2000, 64),
    ASYNC_IO: (120_000, 10_000, 1000),
    RARE_FAILURES: (60_000, 10_000, 64),
    # No system gets near the end of this topic, so each rate is that of first attempts and retries together.
    FAILS_ONCE: (MILLION, 3000, 16),
}


def _redrive(work, label="Redrive"):
    return label, "Redrive", work


def _peer(name, work):
    note = PEERS[name].workloads[work]
    return f"{name} ({note})" if note else name, name, work


def _peers(work, *, but=()):
    return [_peer(name, work) for name, peer in PEERS.items() if work in peer.workloads and name not in but]


def _compare(runner, row, systems, topic=None, **spec):
    """Runs each system once. A system is a label, the name of Redrive or a peer, and a workload."""
    if row in SIZES:
        count, warmup, concurrency = SIZES[row]
        spec |= {"count": runner.sized(count), "warmup": runner.sized(warmup), "concurrency": concurrency}
    topic = topic or runner.topic(runner.sized(MILLION))
    for label, system, work in systems:
        yield row, label, RATE, runner.run(system, work, topic, **spec)["rate"]


def waiting_handlers(runner):
    for _ in range(runner.runs):
        yield from _compare(runner, IO, [_redrive("io")])
        yield from _compare(runner, ASYNC_IO, [_redrive("async_io")])


def empty(runner):
    """These rates follow the machine's speed, which drifts. So each round has both sides of each ratio."""
    systems = [_peer("bare loop", "nothing"), _redrive("nothing"), _redrive("nothing_by_key", BY_KEY)]
    for _ in range(2 * runner.runs + 1):
        yield from _compare(runner, EMPTY, systems)
        yield from _compare(runner, FAILS_ONCE, [_redrive("fail_once", BY_KEY)], seconds=2 * runner.seconds)
    systems = [_redrive("nothing_async", "Redrive, async"), _peer("Spring Kafka", "nothing")]
    for _ in range(runner.runs):
        yield from _compare(runner, EMPTY, systems)


def rare_failures(runner):
    topic = runner.topic(runner.sized(200_000), keys=100_000)
    systems = [_redrive("rare_failures"), _peer("Parallel Consumer", "rare_failures")]
    for _ in range(runner.runs):
        yield from _compare(runner, RARE_FAILURES, systems, topic, delay_ms=1000)


def failures(runner):
    systems = [_redrive("fail_once_strict", STRICT), _peer("Prosody", "fail_once")]
    for _ in range(runner.runs):
        # These runs outlast the three seconds after which `strict` moves a blocked key's messages.
        yield from _compare(runner, FAILS_ONCE, systems, seconds=2 * runner.seconds)


def tenants(runner):
    """Reads the same records with and without `tenant`. The warm-up has one record of each tenant."""
    count, number = runner.sized(500_000), runner.sized(100_000)
    topic = runner.topic(count, tenants=number)
    systems = [_redrive("tenants", "with `tenant`"), _redrive("nothing", "without")]
    for _ in range(runner.runs):
        yield from _compare(runner, TENANTS.format(number), systems, topic, count=count, warmup=number)


def other_tools(runner):
    """Runs, once each, the systems and the kinds of work that no target names."""
    with tempfile.TemporaryDirectory() as directory, RedisServer(Path(directory), 'save ""') as redis:
        yield from _compare(runner, EMPTY, [_redrive("redis", "Redrive, with Redis")], redis_url=redis.url)
    yield from _compare(runner, EMPTY, _peers("nothing", but=["bare loop", "Spring Kafka"]))
    yield from _compare(runner, BATCH, [_redrive("batch"), *_peers("batch")])
    yield from _compare(runner, IO, _peers("io"))
    yield from _compare(runner, ASYNC_IO, _peers("async_io"))
    spec = {"seconds": 2 * runner.seconds, **_how_redrive_produces(runner)}
    yield from _compare(runner, FAILS_ONCE, _peers("fail_once", but=["Prosody"]), **spec)
    # This run is timed whole, because `main` can run far ahead of the last level.
    topic = runner.topic(count := runner.sized(10_000))
    row, spec = f"{count:,} records climb all four levels", {"count": count, "warmup": 0, "whole": True}
    yield from _compare(runner, row, [_redrive("every_level", BY_KEY)], topic, **spec)


def _how_redrive_produces(runner):
    """Returns Redrive's producer settings and the headers of a real retry, for the bare retry loop."""
    process = runner.start("Redrive", "fail_once", runner.topic(2), count=2)
    runner.result(process)
    retry = runner.kafka.read(f"{process.group}-retry-fast")[0]
    return {
        "producer": _PRODUCER_DEFAULTS | {"acks": "all", "enable.idempotence": True},
        "headers": [(name, value.decode()) for name, value in retry.headers],
    }
