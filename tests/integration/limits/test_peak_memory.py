"""Smaller versions of `python -m benchmarks memory`, and the reader's limits that they rest on."""

import threading
from collections import Counter

import pytest

from benchmarks import memory
from benchmarks.runner import Runner
from redrive import Service
from redrive.adapters.kafka.consume import reader
from redrive.core.engine import Engine
from redrive.runtime.loop import Loop
from tests.support.handlers import Recorder
from tests.support.waiting import wait_until

CASES = {
    "compressible": lambda kafka: memory.compressible(kafka, kafka.topic, 2000),
    "many headers": lambda kafka: memory.many_headers(kafka, kafka.topic, 600),
    "many partitions": lambda kafka: memory.large(kafka, kafka.topic, 100, partitions=100),
}


@pytest.mark.parametrize("case", CASES)
def test_a_backlog_behind_a_slow_handler_stays_in_kafka(kafka, case):
    CASES[case](kafka)
    runner = Runner(kafka.address, runs=1)
    process = runner.start(
        "Redrive", "slow", kafka.topic, count=32, whole=True, settings={"buffer": {"bytes": "8MB"}}
    )
    peak = runner.result(process)["peak_mb"]
    kafka.delete(kafka.topic)
    assert peak < 450


def test_every_partition_gets_its_turn_when_records_exceed_a_fetch_and_a_share(kafka):
    handled, release = [], threading.Event()
    memory.large(kafka, kafka.topic, 600, size=300_000, partitions=200)

    def handle(message):
        # The client reads the first partitions first. These two block, and keep what they have borrowed.
        if message.partition < 2:
            release.wait()
        handled.append(message.partition)

    with Service(kafka.config(handle, format="bytes", buffer={"bytes": "4MB"})):
        try:
            wait_until(lambda: len(handled) == 594)
        finally:
            release.set()
        kafka.wait_for_commit()
    kafka.delete(kafka.topic)
    assert Counter(handled) == dict.fromkeys(range(200), 3)


def test_a_read_is_given_to_the_engine_in_parts_when_records_suddenly_grow(kafka, monkeypatch):
    sizes, handler, fetched = [], Recorder(), Loop.fetched

    def measure(loop, fetch):
        sizes.append(sum(record.size for record in fetch.records))
        fetched(loop, fetch)

    monkeypatch.setattr(Loop, "fetched", measure)
    kafka.create()
    headers = [("h", b"")] * 2000
    kafka.send_all({"value": n, "headers": headers if n >= 3000 else []} for n in range(3200))
    with Service(kafka.config(handler)):
        kafka.wait_for_commit()
    assert sorted(handler.values) == list(range(3200))
    assert max(sizes) < 3 << 20


def test_records_do_not_pile_up_behind_a_stuck_engine_and_none_is_lost(kafka, monkeypatch):
    handler, unstuck, posted, polls = Recorder(), threading.Event(), [], []
    engine_fetched, loop_fetched, read = Engine.fetched, Loop.fetched, reader.Reader._read

    def stick(engine, fetch):
        unstuck.wait(60)
        engine_fetched(engine, fetch)

    monkeypatch.setattr(reader, "_ENGINE_TIMEOUT", 0.02)
    monkeypatch.setattr(Engine, "fetched", stick)
    monkeypatch.setattr(
        Loop, "fetched", lambda loop, fetch: (posted.append(fetch), loop_fetched(loop, fetch))
    )
    monkeypatch.setattr(reader.Reader, "_read", lambda self: (polls.append(self.level), read(self)))
    kafka.create()
    kafka.send(*range(100))
    with Service(kafka.config(handler)):
        wait_until(lambda: posted)
        polls.clear()
        wait_until(lambda: polls.count(0) >= 30)
        waiting = sum(len(fetch.records) for fetch in posted)
        unstuck.set()
        kafka.wait_for_commit()
    assert waiting < 10
    assert sorted(handler.values) == list(range(100))


@pytest.mark.parametrize("name", ["message.max.bytes", "max.partition.fetch.bytes", "fetch.max.bytes"])
@pytest.mark.parametrize("value", [20_000, 20_000_000])
def test_the_users_own_fetch_sizes_are_accepted(kafka, name, value):
    handler = Recorder()
    kafka.create()
    kafka.send("x" * 500_000)
    with Service(kafka.config(handler, kafka={name: value})):
        kafka.wait_for_commit()
    assert handler.values == ["x" * 500_000]
