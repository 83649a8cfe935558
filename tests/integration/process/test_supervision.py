"""Tests that a service whose thread fails or is stuck says so, and ends. Embedded, it raises."""

import asyncio
import itertools
import subprocess
import sys
import threading

import pytest

from redrive import BusinessError, RedriveError, Service
from redrive.core.buffer.offset_tracker import OffsetTracker
from tests.integration.monitoring.scraping import get
from tests.support.handlers import Recorder, always
from tests.support.waiting import free_port, wait_until


@pytest.fixture
def release():
    """An event that stuck code waits for. It is set when the test ends."""
    event = threading.Event()
    yield event
    event.set()


def test_an_embedded_service_raises_when_its_stop_is_stuck(kafka, release):
    def lifespan():
        yield
        release.wait(120)

    kafka.create()
    config = kafka.config(print, lifespan=lifespan, shutdown_timeout="100ms")
    with pytest.raises(RedriveError, match="while leaving the lifespan"), Service(config):
        pass


def test_run_raises_when_a_stop_finds_the_import_stuck(tmp_path):
    (tmp_path / "app.py").write_text("import os, time\nos.kill(os.getpid(), 15)\ntime.sleep(600)")
    program = """if True:
        from redrive import Config, RedriveError, Service
        try:
            Service(Config(group="g", topics=["t"], handler="app:handle", shutdown_timeout="100ms")).run()
        except RedriveError as error:
            print(error)
    """
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, timeout=60)
    assert (ended.returncode, b"while importing the handlers" in ended.stdout) == (0, True)


def test_nothing_is_committed_or_marked_after_an_error_in_the_engine(kafka, redis, monkeypatch):
    finish, calls = OffsetTracker.finish, itertools.count(1)

    def finish_or_raise(*arguments):
        if next(calls) == 1:
            raise RuntimeError("a bug")
        return finish(*arguments)

    monkeypatch.setattr(OffsetTracker, "finish", finish_or_raise)
    kafka.create()
    kafka.send(*range(50))
    idempotency = {"redis_url": redis.url, "lease": "1s"}
    with pytest.raises(RuntimeError, match="a bug"):
        Service(kafka.config(Recorder(), idempotency=idempotency)).run()
    assert (next(calls), kafka.lag()) == (2, 50)
    again = Recorder()
    with Service(kafka.config(again, idempotency=idempotency)):
        kafka.wait_for_commit()
    assert sorted(again.values) == list(range(50))


def test_livez_fails_while_a_failure_is_drained_and_not_during_a_slow_start(kafka, release):
    address, statuses = f"127.0.0.1:{free_port()}", []

    def lifespan():
        statuses.append(get(address, "/livez")[0])
        yield
        statuses.append(get(address, "/livez")[0])

    kafka.create()
    kafka.send(1, 2)
    settings = {"lifespan": lifespan, "listen": address, "concurrency": 1, "timeout": "100ms"}
    with pytest.raises(RedriveError, match="hang past their timeout"):
        Service(kafka.config(lambda _: release.wait(120), **settings)).run()
    assert statuses == [200, 503]


def test_a_stuck_engine_fails_livez_and_then_ends_the_service(kafka, release, monkeypatch):
    monkeypatch.setattr("redrive.runtime.loop._STUCK_AFTER", 1)
    monkeypatch.setattr("redrive.runtime.run._RECOVERY_TIME", 1)
    address, dlq = f"127.0.0.1:{free_port()}", {"save_if": lambda _: release.wait(120)}
    kafka.create()
    kafka.send(1)

    def watch():
        with Service(
            kafka.config(always(BusinessError()), dlq=dlq, listen=address, shutdown_timeout="100ms")
        ):
            wait_until(lambda: get(address, "/livez")[0] == 503)
            wait_until(lambda: get(address, "/livez")[0] is None)

    with pytest.raises(RedriveError, match="redrive-engine is stuck"):
        watch()


def test_a_stuck_consumer_ends_the_service(kafka, release, monkeypatch):
    monkeypatch.setattr("redrive.adapters.kafka.consume.reader._STUCK_AFTER", 1)
    monkeypatch.setattr("redrive.runtime.run._RECOVERY_TIME", 0)
    monkeypatch.setattr("redrive.runtime.loop.Loop.fetched", lambda *_: release.wait(120))
    kafka.create()
    kafka.send(1)
    with pytest.raises(RedriveError, match="redrive-reader is stuck"):
        Service(kafka.config(print, shutdown_timeout="100ms")).run()


def test_a_loop_that_is_blocked_between_calls_ends_the_service(kafka, release, monkeypatch):
    def block():
        kafka.send(2)  # It is sent from here, so that it cannot be handled before the loop is blocked.
        release.wait(120)

    async def handle(_message):
        asyncio.get_running_loop().call_soon(block)

    monkeypatch.setattr("redrive.runtime.pools.task_pool._CLEAN_UP", 0.2)
    kafka.create()
    kafka.send(1)
    with pytest.raises(RedriveError, match="must not block the event loop"):
        Service(kafka.config(handle, timeout="100ms", shutdown_timeout="100ms")).run()


@pytest.mark.parametrize(
    "target",
    [
        "runtime.telemetry.server._Server.service_actions",
        "runtime.pools.task_pool.TaskPool._start",
        "adapters.handlers.handler.Handler.run_async",
        "adapters.store.batcher.StoreBatcher._probe_until_up",
    ],
)
def test_an_error_on_any_thread_or_task_ends_the_service(kafka, monkeypatch, target):
    def broken(*_):
        raise RuntimeError("a bug")

    async def handle(_message):
        pass

    monkeypatch.setattr(f"redrive.{target}", broken)
    kafka.create()
    kafka.send(1)
    absent = {"redis_url": f"redis://127.0.0.1:{free_port()}", "on_outage": "proceed"}
    config = kafka.config(handle, listen="127.0.0.1:0", idempotency=absent, shutdown_timeout="100ms")
    with pytest.raises(RuntimeError, match="a bug"):
        Service(config).run()


HANGS = {
    "blocks": "time.sleep(3600)",
    "swallows cancellation": "await asyncio.wait([asyncio.ensure_future(asyncio.sleep(3600))])",
}


@pytest.mark.parametrize("hang", HANGS.values(), ids=HANGS)
def test_a_record_that_hangs_an_async_handler_is_dead_lettered_as_crashed(
    kafka, run_app, replicas, redis, hang
):
    source = f"""
        import redrive.runtime.pools.task_pool
        redrive.runtime.pools.task_pool._CLEAN_UP = 0.1
        async def handle(message):
            while message.value == "bad":
                try:
                    {hang}
                except asyncio.CancelledError:
                    pass
    """
    kafka.send("good", "bad", "good")
    idempotency = {"redis_url": redis.url, "lease": "1s"}
    # A stop this short may end before the consumer has left its group, so the session must expire soon.
    quick = {"timeout": "200ms", "shutdown_timeout": "100ms", "kafka": {"session.timeout.ms": 6000}}

    def supervise():
        if not replicas.started or replicas.started[-1].poll() is not None:
            run_app(source, idempotency=idempotency, **quick)
        return kafka.count(kafka.dlq) and kafka.lag() == 0

    wait_until(supervise, 120)
    assert [(each["origin-offset"], each["reason"]) for each in kafka.read(kafka.dlq)] == [("1", "crashed")]
