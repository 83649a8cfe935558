"""Tests how a running service calls handlers: concurrency, timeouts and the lifespan."""

import asyncio
import threading
from contextlib import asynccontextmanager
from contextvars import ContextVar

import pytest

from redrive import RedriveError, Service
from tests.support.handlers import Recorder
from tests.support.waiting import wait_until


def test_concurrency_is_not_limited_by_the_partition_count(kafka):
    barrier = threading.Barrier(8)
    kafka.create()
    kafka.send(*range(8))
    with Service(kafka.config(lambda _: barrier.wait(30), concurrency=8)):
        kafka.wait_for_commit()
    assert kafka.count(kafka.fast) == 0


def test_async_handlers_share_the_loop_and_state_of_the_lifespan(kafka):
    events = []

    @asynccontextmanager
    async def lifespan():
        yield asyncio.get_running_loop()
        events.append("closed")

    async def handle(message):
        events.append(message.state is asyncio.get_running_loop())

    kafka.create()
    kafka.send(1)
    with Service(kafka.config(handle, lifespan=lifespan)):
        kafka.wait_for_commit()
    assert events == [True, "closed"]


def test_async_calls_run_concurrently_and_do_not_share_context_variables(kafka):
    tenant, seen, together = ContextVar("tenant", default=None), [], asyncio.Barrier(4)

    async def handle(message):
        seen.append(tenant.get())
        if message.value % 3:
            tenant.set(message.value)
        if message.value % 5 == 0:
            await together.wait()

    kafka.create()
    kafka.send(*range(200))
    with Service(kafka.config(handle)):
        kafka.wait_for_commit()
    assert seen == [None] * 200


def test_an_async_call_is_cancelled_at_its_timeout(kafka):
    events = []

    async def handle(message):
        try:
            await asyncio.sleep(600 if message.attempt == 1 else 0)
            events.append(message.history[0].error_type)
        except asyncio.CancelledError:
            events.append("cancelled")
            raise

    kafka.create()
    kafka.send(1)
    with Service(kafka.config(handle, timeout="300ms")):
        kafka.wait_until_finished()
    assert events == ["cancelled", "TimeoutError"]


def test_a_def_call_is_abandoned_at_its_timeout_and_frees_its_concurrency_slot(kafka):
    release = threading.Event()
    handler = Recorder(lambda message: message.attempt == 1 and release.wait(60) and None)
    kafka.create()
    kafka.send(1)
    with Service(kafka.config(handler, timeout="300ms", concurrency=1, ordering="none")):
        wait_until(lambda: len(handler.calls) == 2)
        release.set()
    assert handler.calls[1].history[0].category == "transient"


def test_too_many_abandoned_threads_end_the_process(kafka, replicas):
    kafka.create()
    kafka.send({"id": 1, "sleep": 600})
    replica = replicas.start(kafka.settings(timeout="200ms", concurrency=2, ordering="none"))
    assert replica.wait(60) == 1
    assert replica.logged("hang past their timeout")


def test_under_strict_order_a_hung_def_call_fails_and_ends_the_process_before_its_key_goes_on(
    kafka, replicas
):
    kafka.create()
    kafka.send({"id": 1, "sleep": 600}, {"id": 2}, key="order")
    replica = replicas.start(kafka.settings(timeout="200ms", shutdown_timeout="1s"))
    assert replica.wait(60) == 1
    assert (replicas.ids("call"), kafka.read(kafka.fast)[0]["error-type"]) == ([1], "TimeoutError")


def test_a_lifespan_that_fails_to_start_is_reported_with_only_its_own_stack_frames(kafka):
    def lifespan():
        yield {}["DATABASE_URL"]

    kafka.create()
    with pytest.raises(
        RedriveError, match=r"(?s)The lifespan has failed.*KeyError: 'DATABASE_URL'"
    ) as raised:
        Service(kafka.config(print, lifespan=lifespan)).run()
    assert str(raised.value).count('File "') == 1


def test_a_lifespan_whose_task_fails_ends_the_service(kafka):
    async def refresh():
        await asyncio.sleep(0.5)
        raise KeyError("the refresher broke")

    @asynccontextmanager
    async def lifespan():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(refresh())
            yield

    kafka.create()
    with pytest.raises(ExceptionGroup):
        Service(kafka.config(print, lifespan=lifespan)).run()


def test_an_async_call_that_blocks_the_loop_ends_the_service(kafka, monkeypatch):
    release = threading.Event()

    async def handle(_message):
        release.wait(120)

    monkeypatch.setattr("redrive.runtime.pools.task_pool._CLEAN_UP", 0.2)
    kafka.create()
    kafka.send(1)
    with pytest.raises(RedriveError, match="must not block the event loop"):
        Service(kafka.config(handle, timeout="100ms", shutdown_timeout="100ms")).run()
    release.set()
    assert kafka.lag() == 1
