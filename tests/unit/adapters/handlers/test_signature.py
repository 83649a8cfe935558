from __future__ import annotations

import asyncio
import functools
from dataclasses import dataclass
from unittest.mock import AsyncMock, Mock

import pytest

from redrive import BusinessError, ConfigError, Message
from redrive.testing import Harness


@dataclass
class Event:
    id: int


def plain(message: Message[Event]):
    raise BusinessError(repr(message.value))


async def coroutine(message: Message[Event]):
    await asyncio.sleep(0)
    plain(message)


def with_session(session: Unimported, message: Message[Event]):  # noqa: F821
    plain(message)


class Object:
    def __call__(self, message: Message[Event]):
        plain(message)


class AsyncObject:
    async def __call__(self, message: Message[Event]):
        plain(message)


class Generator:
    def __call__(self, message):
        yield


def decorated(function, *supplied):
    return functools.wraps(function)(lambda message: function(*supplied, message))


KINDS = {
    "def": plain,
    "async def": coroutine,
    "partial": functools.partial(with_session, "session"),
    "async partial": functools.partial(coroutine),
    "object": Object(),
    "async object": AsyncObject(),
    "method": Object().__call__,
    "inherited from another module": type("Heir", (Object,), {"__module__": "json"})(),
    "plain wrapper of async": decorated(coroutine),
    "decorator that supplies an argument": decorated(with_session, "session"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_any_callable_is_given_its_annotated_type_from_sync_and_async_tests(kind):
    def check():
        harness = Harness(KINDS[kind])
        harness.send({"id": 1})
        assert [letter.error_message for letter in harness.dead_letters] == ["Event(id=1)"]

    async def async_test():
        check()

    check()
    asyncio.run(async_test())


@pytest.mark.parametrize("mock", [Mock, AsyncMock])
def test_a_mock_can_be_the_handler(mock):
    harness = Harness(mock(side_effect=[TimeoutError(), None]))
    harness.send({})
    harness.drain()
    assert (len(harness.calls), harness.dead_letters) == (2, [])


class Hangs:
    async def __call__(self, message):
        await asyncio.Event().wait()


@pytest.mark.parametrize("handler", [Hangs(), functools.partial(Hangs())])
def test_an_async_call_is_cancelled_at_its_timeout(handler):
    harness = Harness(handler, {"timeout": "10ms", "max_retries": 0})
    harness.send({})
    assert [(each.category, each.error_type) for each in harness.dead_letters] == [
        ("transient", "TimeoutError")
    ]


def bare(event: Event): ...


def unknown(message: Message[Unimported]): ...  # noqa: F821


@pytest.mark.parametrize(
    ("handler", "cure"),
    [
        (with_session, "one argument"),
        (lambda: None, "one argument"),
        (Generator(), "Remove the yield"),
        (Generator().__call__, "Remove the yield"),
        (bare, "Write Message"),
        (unknown, "Unimported"),
        ("json:absent", "cannot be loaded"),
        (None, "is required"),
    ],
)
def test_an_invalid_handler_is_refused_at_startup(handler, cure):
    with pytest.raises(ConfigError, match=cure):
        Harness(handler)
