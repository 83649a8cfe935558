import asyncio
import traceback
from contextlib import asynccontextmanager, contextmanager

import pytest

from redrive import BusinessError
from redrive.testing import Harness
from tests.support.handlers import Recorder, always


def test_the_hook_gets_each_stored_dead_letter_and_its_exception_before_the_method_returns():
    seen = []

    def hook(letter, error):
        frame = traceback.extract_tb(error.__traceback__)[-1]
        seen.append((letter.id, [each.id for each in harness.dead_letters], error, frame.name))

    harness = Harness(Recorder(lambda _: TimeoutError()), {"on_dead_letter": hook, "max_retries": 1})
    harness.send({})
    assert seen == []
    harness.drain()
    assert seen == [("events-dlq:0:0", ["events-dlq:0:0"], harness.failures[1].error, "__call__")]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("raised", [AssertionError, SystemExit, asyncio.CancelledError, StopIteration])
def test_what_the_hook_raises_is_logged_and_fails_no_record(raised, is_async, caplog):
    def hook(letter, error):
        raise raised

    async def async_hook(letter, error):
        hook(letter, error)

    harness = Harness(always(BusinessError()), {"on_dead_letter": async_hook if is_async else hook})
    harness.send(1, key="k")
    harness.send(2, key="k")
    assert [(letter.message.value, letter.attempts) for letter in harness.dead_letters] == [(1, 1), (2, 1)]
    assert [record.event for record in caplog.records] == ["A dead letter hook has failed"] * 2


def test_ctrl_c_in_the_hook_ends_the_test():
    def hook(letter, error):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Harness(always(BusinessError()), {"on_dead_letter": hook}).send({})


def test_an_error_in_middleware_is_a_failed_attempt():
    error = BusinessError("no tenant")

    @contextmanager
    def tenant(message):
        raise error
        yield

    handler = Recorder()
    harness = Harness(handler, {"middleware": [tenant]})
    harness.send({"id": 1})
    assert [(each.message.value, each.error) for each in harness.failures] == [({"id": 1}, error)]
    assert (len(harness.calls), handler.calls) == (1, [])


def test_async_middleware_and_an_async_hook_run_on_the_tests_loop():
    loops = []

    @asynccontextmanager
    async def middleware(message):
        loops.append(asyncio.get_running_loop())
        yield

    async def handle(_):
        raise BusinessError

    async def hook(letter, error):
        await asyncio.sleep(0)
        loops.append(asyncio.get_running_loop())

    async def test():
        async with Harness(handle, {"middleware": [middleware], "on_dead_letter": hook}) as harness:
            await harness.send({})
            assert loops == [asyncio.get_running_loop()] * 2

    asyncio.run(test())
