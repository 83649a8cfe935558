import asyncio
import contextvars
import functools
import threading

import pytest

from redrive import BusinessError
from redrive.testing import Harness
from tests.support.handlers import Recorder, always, first_attempts_fail


def on_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


async def hang(_):
    await asyncio.Event().wait()


@pytest.mark.parametrize("wrapped", [False, True], ids=["async", "def returning a coroutine"])
@on_a_loop
async def test_a_handler_waits_on_queues_of_the_tests_own_loop(wrapped):
    requests, replies, loops = asyncio.Queue(), asyncio.Queue(), []

    async def handle(message):
        loops.append(asyncio.get_running_loop())
        await requests.put(message.value)
        if await replies.get() != "ok":
            raise ConnectionError

    async def server():
        for reply in ("busy", "ok"):
            await requests.get()
            await replies.put(reply)

    serving = asyncio.create_task(server())
    async with Harness((lambda message: handle(message)) if wrapped else handle) as harness:
        await harness.send(1)
        assert len(harness.waiting) == 1
        await harness.advance("1m")
    await serving
    assert loops == [asyncio.get_running_loop()] * 2
    assert ([type(failure.error) for failure in harness.failures], harness.waiting) == ([ConnectionError], [])


@on_a_loop
async def test_awaited_methods_give_the_same_results_as_blocking_ones():
    blocking = Harness(always(TimeoutError()))
    blocking.send({})
    blocking.drain()
    assert blocking.replay() == 1
    async with Harness(always(TimeoutError())) as awaited:
        await awaited.send({})
        await awaited.drain()
        assert await awaited.replay() == 1
    first, second = (
        ([(call.replays, call.attempt) for call in each.calls], [r.due - each.now for r in each.waiting])
        for each in (blocking, awaited)
    )
    assert first == second


@on_a_loop
async def test_outside_the_block_the_methods_block_and_use_another_loop():
    loops = []

    async def handle(_):
        loops.append(asyncio.get_running_loop())

    harness = Harness(handle)
    assert harness.send(1) is None
    async with harness:
        await harness.send(2)
    assert harness.send(3) is None
    assert [loop is asyncio.get_running_loop() for loop in loops] == [False, True, False]


@on_a_loop
async def test_a_def_handler_runs_off_the_loop_only_inside_the_block():
    threads = []
    harness = Harness(lambda _: threads.append(threading.current_thread()))
    harness.send(1)
    async with harness:
        await harness.send(2)
    assert [thread is threading.current_thread() for thread in threads] == [True, False]


@on_a_loop
async def test_an_http_handler_posts_to_a_server_on_the_tests_loop_and_is_closed_at_the_end():
    closed = asyncio.Event()

    async def serve(reader, writer):
        await reader.readuntil(b"{}")
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        await reader.read()
        writer.close()
        closed.set()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        async with Harness(config={"handler": {"url": url}}, connect=True) as harness:
            await harness.send({})
            assert (len(harness.calls), harness.failures, closed.is_set()) == (1, [], False)
        # An idle connection would close by itself after four seconds.
        await asyncio.wait_for(closed.wait(), 3)


@on_a_loop
async def test_a_timeout_cancels_the_call_and_not_the_test():
    async with Harness(hang, {"timeout": "10ms"}) as harness:
        await harness.send({})
    assert [failure.error for failure in harness.failures] == [None]


@pytest.mark.parametrize("error", [BusinessError(), SystemExit(), asyncio.CancelledError(), GeneratorExit()])
@on_a_loop
async def test_a_handler_that_cancels_its_task_or_exits_only_fails_its_message(error):
    async def handle(_):
        asyncio.current_task().cancel()
        raise error

    async with Harness(handle) as harness:
        await harness.send({})
    assert [failure.error for failure in harness.failures] == [error]
    assert not asyncio.current_task().cancelling()


@on_a_loop
async def test_ctrl_c_in_an_async_handler_ends_the_test():
    async def handle(_):
        raise KeyboardInterrupt

    async with Harness(handle) as harness:
        with pytest.raises(KeyboardInterrupt):
            await harness.send({})


@on_a_loop
async def test_a_context_variable_reaches_a_call_from_the_test_and_goes_no_further():
    tenant, seen = contextvars.ContextVar("tenant"), []

    async def handle(message):
        seen.append(tenant.get())
        tenant.set(message.value)

    tenant.set("test")
    async with Harness(handle) as harness:
        await harness.send(1)
        await harness.send(2)
    assert [*seen, tenant.get()] == ["test"] * 3


@on_a_loop
async def test_concurrent_methods_run_one_after_another():
    handler = first_attempts_fail()

    async def handle(message):
        await asyncio.sleep(0)
        handler(message)

    async with Harness(handle, {"idempotency": {}}) as harness:
        await asyncio.gather(harness.send(1), harness.drain(), harness.send(2))
    assert handler.values == [1, 1, 2]


@on_a_loop
async def test_cancelling_a_method_cancels_its_call_and_retires_the_harness():
    started = asyncio.Event()

    async def handle(message):
        started.set()
        await hang(message)

    async with Harness(handle) as harness:
        sending = asyncio.create_task(harness.send({}))
        await started.wait()
        sending.cancel()
        with pytest.raises(asyncio.CancelledError):
            await sending
        assert asyncio.all_tasks() == {asyncio.current_task()}
        with pytest.raises(RuntimeError, match=r"harness.send\(\) was cancelled"):
            await harness.drain()


@on_a_loop
async def test_a_forgotten_await_fails_the_test():
    with pytest.raises(RuntimeError, match=r"Write await harness.drain\("):
        async with Harness(Recorder()) as harness:
            harness.drain()


@on_a_loop
async def test_a_forgotten_await_does_not_hide_the_tests_own_error():
    async def test():
        async with Harness(Recorder()) as harness:
            harness.send({})
            harness.calls[0]

    with pytest.raises(IndexError):
        await test()


@on_a_loop
async def test_a_handler_that_calls_the_harness_fails_and_does_not_deadlock():
    async def handle(_):
        await harness.drain()

    async with Harness(handle) as harness:
        await harness.send({})
    assert "Call it from the test" in str(harness.failures[0].error)


@on_a_loop
async def test_entering_twice_is_refused():
    async with Harness(Recorder()) as harness:
        with pytest.raises(RuntimeError, match="only once"):
            await harness.__aenter__()
