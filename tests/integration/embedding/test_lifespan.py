"""Where a lifespan runs, and how its failures are reported."""

import asyncio
import sqlite3
import threading
from asyncio import to_thread
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial

import aiohttp
import pytest

from redrive import RedriveError, Service
from redrive.adapters.handlers.event_loop import running_loop


async def ignore(_message):
    pass


def place():
    return threading.current_thread(), running_loop()


def recording(places):
    def lifespan():
        places.append(place())
        yield
        places.append(place())

    return lifespan


def assert_on_one_thread_without_a_loop(places):
    (thread, loop), left = places
    assert (thread.name, loop, left) == ("redrive-lifespan", None, (thread, None))
    thread.join(60)
    assert not thread.is_alive()


def test_under_with_a_sync_lifespan_has_one_thread_of_its_own(kafka):
    places = []
    with Service(kafka.config(ignore, lifespan=recording(places))):
        assert len(places) == 1
    assert_on_one_thread_without_a_loop(places)


@pytest.mark.parametrize("decorate", [contextmanager, lambda generator: generator])
async def test_under_async_with_a_sync_lifespan_has_one_thread_of_its_own(kafka, decorate):
    places = []
    async with Service(kafka.config(ignore, lifespan=decorate(recording(places)))):
        assert len(places) == 1
    assert_on_one_thread_without_a_loop(places)


async def test_a_function_that_returns_a_sync_manager_is_called_on_that_thread_too(kafka):
    # SQLite refuses to close a connection on another thread than the one that opened it.
    async with Service(
        kafka.config(ignore, lifespan=lambda: closing(sqlite3.connect(":memory:")))
    ) as service:
        assert service.healthy


async def test_a_sync_lifespan_that_blocks_leaves_the_loop_free(kafka, gate):
    def lifespan():
        yield
        gate()

    service = await Service(kafka.config(ignore, lifespan=lifespan)).__aenter__()
    leaving = asyncio.create_task(service.__aexit__(None, None, None))
    await gate.reached()
    assert not leaving.done()
    gate.open()
    await leaving


@asynccontextmanager
async def session():
    async with aiohttp.ClientSession() as opened:
        yield opened


@pytest.mark.parametrize(
    "lifespan",
    [aiohttp.ClientSession, partial(session), lambda: session()],
    ids=["class", "partial", "returns a manager"],
)
async def test_every_form_of_async_lifespan_runs_on_the_callers_loop(kafka, lifespan):
    states = asyncio.Queue()

    async def handle(message):
        states.put_nowait(message.state)

    kafka.send(1)
    async with Service(kafka.config(handle, lifespan=lifespan)):
        state = await states.get()
        assert state._loop is asyncio.get_running_loop()
    assert state.closed


def exits_on_entry():
    raise SystemExit("no database")
    yield


async def exits_on_async_entry():
    raise SystemExit("no database")
    yield


@pytest.mark.parametrize(
    ("lifespan", "text"),
    [
        (exits_on_entry, "no database"),
        (exits_on_async_entry, "no database"),
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: 1, "context manager protocol"),
        (lambda: aiohttp.ClientSession(), "no running event loop.*write it as an async generator"),
    ],
)
async def test_a_lifespan_that_fails_on_entry_fails_the_start(kafka, lifespan, text):
    with pytest.raises(RedriveError, match=f"(?s)The lifespan has failed.*{text}"):
        await Service(kafka.config(ignore, lifespan=lifespan)).__aenter__()


async def test_a_sync_lifespan_that_fails_on_exit_fails_the_block(kafka):
    def lifespan():
        yield
        raise OSError("cannot flush")

    with pytest.raises(OSError, match="cannot flush"):
        async with Service(kafka.config(ignore, lifespan=lifespan)):
            pass


async def test_a_failure_in_the_lifespans_task_group_ends_the_service_and_not_the_block(kafka):
    fail = asyncio.Event()

    async def refresh():
        await fail.wait()
        raise OSError("token expired")

    async def lifespan():
        async with asyncio.TaskGroup() as group:
            group.create_task(refresh())
            yield

    service = await Service(kafka.config(ignore, lifespan=lifespan)).__aenter__()
    await to_thread(kafka.wait_for_commit)
    fail.set()
    with pytest.raises(ExceptionGroup) as raised:
        await service.wait()
    assert raised.group_contains(OSError, match="token expired")
    assert not asyncio.current_task().cancelling()
