"""`async with Service` shares the application's event loop, and neither blocks nor harms it."""

import asyncio
import contextvars
import logging
import sys
import threading
import types
from asyncio import to_thread
from contextlib import asynccontextmanager, suppress

import pytest

from redrive import BusinessError, Config, ConfigError, RedriveError, Service
from tests.support.waiting import wait_until


async def ignore(_message):
    pass


def only_this_task():
    return asyncio.all_tasks() == {asyncio.current_task()}


async def test_handlers_and_the_lifespan_run_on_the_callers_loop(kafka):
    loop, events, request = asyncio.get_running_loop(), [], contextvars.ContextVar("request", default=None)

    @asynccontextmanager
    async def lifespan():
        events.append(("enter", asyncio.get_running_loop(), request.get()))
        yield "pool"
        events.append(("leave", asyncio.get_running_loop(), request.get()))

    async def handle(message):
        events.append((message.state, asyncio.get_running_loop(), request.get()))

    request.set("caller")
    kafka.send(1)
    async with Service(kafka.config(handle, lifespan=lifespan)):
        await to_thread(kafka.wait_for_commit)
    assert events == [("enter", loop, "caller"), ("pool", loop, None), ("leave", loop, "caller")]
    assert only_this_task()


async def test_middleware_runs_in_the_calls_task_on_the_callers_loop(kafka):
    tasks = []

    @asynccontextmanager
    async def around(_message):
        tasks.append(asyncio.current_task())
        yield

    async def handle(_message):
        tasks.append(asyncio.current_task())

    kafka.send(1)
    async with Service(kafka.config(handle, middleware=[around])):
        await to_thread(kafka.wait_for_commit)
    assert tasks == [tasks[0]] * 2
    assert tasks[0].get_loop() is asyncio.get_running_loop()


async def test_a_def_handler_runs_on_a_thread_and_what_it_returns_on_the_loop(kafka):
    threads = []

    async def finish():
        threads.append(threading.current_thread())

    def handle(_message):
        threads.append(threading.current_thread())
        return finish()

    kafka.send(1)
    async with Service(kafka.config(handle)):
        await to_thread(kafka.wait_for_commit)
    assert [thread is threading.current_thread() for thread in threads] == [False, True]


async def test_the_engine_never_steps_on_the_applications_loop(kafka):
    hook_threads = []

    async def handle(message):
        if message.value % 10 == 0:
            raise BusinessError("rejected")

    def save_if(_letter):
        hook_threads.append(threading.current_thread())

    kafka.send(*range(300))
    async with Service(kafka.config(handle, dlq={"save_if": save_if})):
        await to_thread(kafka.wait_for_commit)
    assert len(hook_threads) == 30
    assert threading.current_thread() not in hook_threads


@pytest.mark.parametrize("step", ["import", "connect"])
async def test_a_slow_start_leaves_the_loop_free_and_can_be_cancelled(
    kafka, gate, step, tmp_path, monkeypatch
):
    handler = ignore
    if step == "import":
        monkeypatch.setitem(sys.modules, "the_gate", types.SimpleNamespace(block=gate))
        monkeypatch.syspath_prepend(tmp_path)
        source = "import the_gate\nthe_gate.block()\ndef handle(message): pass\n"
        (tmp_path / f"{kafka.topic}.py").write_text(source)
        handler = f"{kafka.topic}:handle"
    else:
        monkeypatch.setattr("redrive.runtime.run.Run._prepare_topics", gate)
    service = Service(kafka.config(handler))
    entering = asyncio.create_task(service.__aenter__())
    await gate.reached()
    assert service.healthy
    entering.cancel()
    with pytest.raises(asyncio.CancelledError):
        await entering
    gate.open()
    await service.wait()
    assert not service.healthy
    assert kafka.commits(topic=kafka.topic) == []


@pytest.mark.parametrize("cancellations", [1, 2])
async def test_a_cancelled_block_still_drains(kafka, cancellations):
    called, finish = asyncio.Event(), asyncio.Event()

    async def handle(_message):
        called.set()
        await finish.wait()

    async def serve():
        async with service:
            await service.wait()

    kafka.send(1)
    service = Service(kafka.config(handle))
    serving = asyncio.create_task(serve())
    await called.wait()
    serving.cancel()
    await to_thread(wait_until, lambda: service._run.shutdown.is_requested)
    assert not serving.done()
    if cancellations == 2:
        serving.cancel()
        await asyncio.wait([serving])
        with pytest.raises(RedriveError, match=r"still running\. Await service\.wait"):
            await service.__aenter__()
    finish.set()
    await asyncio.wait([serving])
    await service.wait()
    assert serving.cancelled()
    assert (kafka.lag(), kafka.count(kafka.fast)) == (0, 0)


async def test_a_failing_handler_leaves_the_applications_tasks_alone(kafka):
    errors = {"exit": SystemExit, "interrupt": KeyboardInterrupt, "cancelled": asyncio.CancelledError}

    async def handle(message):
        if message.attempt > 1:
            return
        if message.value in errors:
            raise errors[message.value]
        if message.value == "cancels itself":
            asyncio.current_task().cancel()
        await asyncio.Event().wait()

    kafka.send(*errors, "cancels itself", "times out")
    bystander = asyncio.create_task(asyncio.Event().wait())
    async with Service(kafka.config(handle, timeout="200ms")) as service:
        await to_thread(kafka.wait_for_commit)
        await to_thread(kafka.wait_for_commit, kafka.fast, service._run.plan.names.stage_group(1))
        assert service.healthy
    assert kafka.count(kafka.fast) == 5
    assert not bystander.done()
    assert not bystander.cancelling()
    assert not asyncio.current_task().cancelling()


async def test_a_hanging_handler_fails_the_service_and_only_redrives_tasks_are_cancelled(kafka, monkeypatch):
    monkeypatch.setattr("redrive.runtime.pools.task_pool._CLEAN_UP", 0.1)
    spawned = []

    async def handle(_message):
        spawned.append(asyncio.create_task(asyncio.Event().wait()))
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    kafka.send(1)
    service = await Service(kafka.config(handle, timeout="100ms", shutdown_timeout="100ms")).__aenter__()
    with pytest.raises(RedriveError, match="hang past their timeout"):
        await service.wait()
    assert not service.healthy
    with pytest.raises(RedriveError, match="hang past their timeout"):
        await service.__aexit__(None, None, None)
    assert asyncio.all_tasks() == {asyncio.current_task(), *spawned}
    assert not any(task.cancelling() for task in asyncio.all_tasks())
    assert kafka.lag() == 1


async def test_a_failed_start_is_raised_by_the_entry_and_by_wait(kafka):
    service = Service(kafka.config("no_such_module:handle"))
    waiting = asyncio.create_task(service.wait())
    await asyncio.sleep(0)
    with pytest.raises(ConfigError, match="cannot be loaded"):
        await service.__aenter__()
    with pytest.raises(ConfigError, match="cannot be loaded"):
        await waiting
    assert not service.healthy
    assert only_this_task()


async def test_a_cancelled_wait_leaves_the_service_running_and_it_can_be_entered_again(kafka):
    service = Service(kafka.config(ignore))
    for value in range(2):
        assert not service.healthy
        async with service:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(service.wait(), 0.01)
            kafka.send(value)
            await to_thread(kafka.wait_for_commit)
            assert service.healthy
            service.stop()
            await service.wait()


async def test_two_services_share_a_loop_and_end_separately(kafka):
    async def handle(message):
        await message.state.put(message.value)

    first, second = asyncio.Queue(1), asyncio.Queue(1)
    other_topic = f"{kafka.topic}-other"
    kafka.create(other_topic)
    other = kafka.config(handle, group=f"{kafka.group}-other", topics=[other_topic])
    kafka.send(1)
    kafka.send(2, 3, topic=other_topic, key=b"same")
    async with Service(other, state=second) as outer:
        async with Service(kafka.config(handle), state=first) as inner:
            assert await first.get() == 1
            await to_thread(wait_until, second.full)
            assert other_topic.encode() not in inner.metrics()
        assert (inner.healthy, outer.healthy) == (False, True)
        assert [await second.get(), await second.get()] == [2, 3]
    assert kafka.count(f"{other_topic}-retry-fast") == 0


async def test_a_plain_with_on_a_running_loop_works_and_warns(kafka, caplog):
    loops = []

    async def handle(message):
        loops.append((asyncio.get_running_loop(), message.state))

    kafka.send(1)
    with Service(kafka.config(handle), state="pool"):
        kafka.wait_for_commit()
    [(loop, state)] = loops
    assert (loop is asyncio.get_running_loop(), state) == (False, "pool")
    [warning] = [each for each in caplog.records if "Write `async with Service" in each.getMessage()]
    assert warning.levelno == logging.WARNING


async def test_run_on_a_thread_has_state_health_and_wait(kafka, caplog):
    states = []
    kafka.send(1)
    service = Service(kafka.config(lambda message: message.state.append("seen")), state=states)
    running = asyncio.create_task(to_thread(service.run))
    await to_thread(kafka.wait_for_commit)
    assert service.healthy
    service.stop()
    await service.wait()
    assert (service.healthy, states) == (False, ["seen"])
    assert "async with" not in caplog.text
    await running


@pytest.mark.parametrize("state", ["pool", {}])
def test_state_is_refused_with_a_lifespan(state):
    config = Config(group="billing", topics=["invoices"], handler=ignore, lifespan=suppress)
    with pytest.raises(ConfigError, match=r"lifespan.*state=.*Remove one"):
        Service(config, state=state)


def test_an_application_that_closes_its_loop_ends_the_service_and_skips_no_record(kafka):
    service = Service(kafka.config(ignore))
    asyncio.run(service.__aenter__())
    kafka.send(1)
    with pytest.raises(RuntimeError, match="Event loop is closed"):
        asyncio.run(service.wait())
    assert kafka.lag() == 1
