"""Tests that what one call does to its thread, task or event loop harms at most its own message."""

import asyncio
import decimal
import sys
import threading
import weakref
from contextvars import ContextVar

import pytest

from redrive import RedriveError, Service
from tests.support.waiting import wait_until


@pytest.mark.parametrize("is_async", [False, True])
def test_context_variables_and_decimal_contexts_stay_in_their_call(kafka, is_async):
    tenant, cache, seen = ContextVar("tenant", default=None), threading.local(), []

    def handle(message):
        seen.append((tenant.get(), decimal.getcontext().prec, hasattr(cache, "connection")))
        tenant.set(message.value)
        decimal.getcontext().prec = 2
        cache.connection = True

    async def handle_async(message):
        handle(message)

    kafka.create()
    kafka.send(*range(20))
    with Service(kafka.config(handle_async if is_async else handle, concurrency=8 if is_async else 1)):
        kafka.wait_for_commit()
    assert seen == [(None, 28, False)] + [(None, 28, True)] * 19


@pytest.mark.parametrize("keep", [lambda task: lambda: task, weakref.ref], ids=["strong", "weak"])
def test_a_task_that_one_call_keeps_cannot_cancel_another(kafka, keep):
    kept = []

    async def handle(message):
        if message.value % 2 == 0:
            kept.append(keep(asyncio.current_task()))
            return
        for task in filter(None, (each() for each in kept)):
            task.cancel()
        await asyncio.sleep(0.01)

    kafka.create()
    kafka.send(*range(20))
    with Service(kafka.config(handle)):
        kafka.wait_for_commit()
    assert kafka.count(kafka.fast) == 0


async def leave():
    sys.exit(3)


def interrupt():
    raise KeyboardInterrupt


MISCHIEF = {
    "task exits": lambda loop: loop.create_task(leave()).add_done_callback(lambda task: task.exception()),
    "callback interrupts": lambda loop: loop.call_soon(interrupt),
    "stops the loop": lambda loop: loop.stop(),
    "cancels itself": lambda _: asyncio.current_task().cancel(),
    "cancels all": lambda _: [task.cancel() for task in asyncio.all_tasks()],
}


@pytest.mark.parametrize("mischief", MISCHIEF.values(), ids=MISCHIEF)
def test_the_event_loop_survives_a_handler(kafka, mischief):
    done = set()

    async def handle(message):
        if message.attempt == 1 and message.value % 4 == 1:
            mischief(asyncio.get_running_loop())
        if message.value % 3 == 0:
            await asyncio.sleep(0.01)
        done.add(message.value)

    kafka.create()
    kafka.send(*range(20))
    with Service(kafka.config(handle)):
        wait_until(lambda: len(done) == 20)
        kafka.wait_for_commit()


def test_a_handler_that_cancels_the_lifespan_ends_the_service_with_that_cause(kafka):
    async def lifespan():
        yield

    async def handle(_message):
        for task in asyncio.all_tasks():
            task.cancel()

    kafka.create()
    kafka.send(1)
    with pytest.raises(RedriveError, match="The lifespan was cancelled"):
        Service(kafka.config(handle, lifespan=lifespan)).run()


def test_under_strict_order_an_async_call_is_cancelled_before_its_partition_is_handed_over(kafka):
    events = []

    async def slow(message):
        events.append("started")
        try:
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(0.2)
            events.append("cancelled")

    def quick(message):
        events.append((message.value, message.attempt))

    # With this strategy, a new member makes the old one give up every partition. The client id decides
    # which of them gets the only partition.
    def config(handler, client):
        client = {"partition.assignment.strategy": "range", "client.id": client}
        return kafka.config(handler, ordering="strict", shutdown_timeout="300ms", kafka=client)

    kafka.create()
    kafka.send(1, 2, key="k")
    with Service(config(slow, "b")):
        wait_until(lambda: events)
        with Service(config(quick, "a")):
            kafka.wait_for_commit()
    assert events == ["started", "cancelled", (1, 1), (2, 1)]
