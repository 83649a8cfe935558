"""The test kit."""

import asyncio
import dataclasses
import os
import time
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from redrive.adapters.handlers.binding import bind
from redrive.adapters.handlers.event_loop import EventLoop
from redrive.adapters.handlers.handler import Context, Handler
from redrive.config.handlers import HandlerSettings
from redrive.config.model import Config
from redrive.config.plan import plan_of
from redrive.core.model.dead_letter import DeadLetter
from redrive.core.model.message import Message
from redrive.core.queues.job import Call, Faults
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.util.units import parse_duration, to_datetime
from redrive.ops.context import OpsContext
from redrive.ops.replay.replay_records import Destination, ReplayRecordBuilder
from redrive.testing.driver import Driver

_Text = str | bytes | None
_Settings = Config | Mapping[str, Any] | str | os.PathLike[str] | None


class Harness:
    """Runs a handler on the real engine, with topics in memory and a clock that moves only when told.

    With `None` for a handler, it runs those of the config. `config` is a `Config`, the path of a config
    file, or a dict of only the settings that matter to the test. `state` stands in for what the service's
    `lifespan` would yield.
    """

    def __init__(
        self,
        handler: Callable[..., Any] | str | None,
        config: _Settings = None,
        state: Any = None,
    ) -> None:
        self.calls: list[Message[Any]] = []
        """Every message that a handler was given, in order."""
        self._interrupted = False
        self._config = _with_handler(config, handler)
        self._plan = plan_of(self._config)
        context = Context(lambda: self._driver.now, self._wait_for, state)
        self._closers = context.closers
        bound = bind(self._config, context)
        self._codecs = bound.codecs
        self._handlers = {name: self._recording(each) for name, each in bound.handlers.items()}
        self._driver: Driver = Driver(self._config, bound.hooks, self._run, now=int(time.time()))

    @property
    def now(self) -> datetime:
        """The virtual time."""
        return to_datetime(round(self._driver.now * 1000))

    @property
    def dead_letters(self) -> list[DeadLetter]:
        """Those that have not been replayed."""
        letters = []
        for topic in self._plan.names.dlqs():
            for record in self._driver.topics[topic].records.values():
                block = HeaderBlock(record)
                envelope = block.envelope()
                letters.append(DeadLetter(block.stripped(), envelope, self._codecs[envelope.handler].plain))
        return letters

    def send(
        self,
        value: Any,
        *,
        key: _Text = None,
        headers: Mapping[str, _Text] | Iterable[tuple[str, _Text]] = (),
        topic: str | None = None,
    ) -> None:
        """Produce a record, and run all that is due. Bytes go as they are, and `None` is a tombstone."""
        sources = self._plan.names.sources
        if topic not in (None, *sources):
            raise ValueError(f'"{topic}" is not among the topics of the config: {", ".join(sources)}.')
        pairs = headers.items() if isinstance(headers, Mapping) else headers
        self._driver.topics[topic or sources[0]].append(
            _bytes(key),
            next(iter(self._codecs.values())).encode(value, topic or sources[0]),
            [(name, _bytes(text)) for name, text in pairs],
            self._driver.now,
        )
        self._driver.run_due()

    def advance(self, duration: str | float | timedelta) -> None:
        """Move the clock by `"30s"`, seconds or a timedelta, running each retry as it falls due."""
        if isinstance(duration, timedelta):
            duration = duration.total_seconds()
        seconds = parse_duration(duration) if isinstance(duration, str) else duration
        if seconds < 0:
            raise ValueError("The clock moves only forward.")
        self._driver.run_until(self._driver.now + seconds)

    def drain(self) -> None:
        """Move the clock until every record is finished."""
        self._driver.run_until()

    def replay(self) -> int:
        """Give every dead letter a fresh ladder, and run all that is due. Returns how many there were."""
        letters, topics, now = self.dead_letters, self._driver.topics, self._driver.now
        if not self._plan.names.suffixes:
            raise ValueError(
                "A replay goes to level 1, and retry_levels is empty. Use max_retries: 0 instead."
            )
        # The builder reads only the config from its context, so nothing connects to Kafka.
        builder = ReplayRecordBuilder(OpsContext(self._config, None, None), Destination(), now)
        for letter in letters:
            record = builder.build(letter)
            topics[record.topic].append(record.key, record.value, record.headers, now)
            del topics[letter._record.topic].records[letter._record.offset]
        self._driver.settle()
        return len(letters)

    def _recording(self, handler: Handler) -> Handler:
        def record(message: Any) -> Any:
            self.calls += message if isinstance(message, list) else [message]
            try:
                return handler.function(message)
            except KeyboardInterrupt:
                # The call is on the test's own thread, where Ctrl-C must end the test and not the attempt.
                self._interrupted = True
                raise

        return dataclasses.replace(handler, function=record)

    def _run(self, call: Call) -> Faults:
        handler = self._handlers[call.handler]
        faults: Faults = self._wait_for(_run_async(handler, call)) if handler.is_async else handler.run(call)
        if self._interrupted:
            self._interrupted = False
            raise KeyboardInterrupt
        return faults

    def _wait_for(self, awaitable: Awaitable[Any]) -> Any:
        return self._events.wait_for(awaitable)

    @cached_property
    def _events(self) -> EventLoop:
        # On a thread of its own, because an async test's loop is busy running the test.
        events = EventLoop()
        weakref.finalize(self, _close, events, self._closers)
        return events


def _close(events: EventLoop, closers: list[Callable[[], Awaitable[None]]]) -> None:
    async def close() -> None:
        for closer in closers:
            await closer()
        events.loop.stop()

    # Without waiting: the collector may run this on any thread, even the loop's own.
    asyncio.run_coroutine_threadsafe(close(), events.loop)


async def _run_async(handler: Handler, call: Call) -> Faults:
    async with asyncio.timeout(handler.timeout) as timeout:
        faults = await handler.run_async(call)
    return handler.timed_out(call) if timeout.expired() else faults


def _with_handler(config: _Settings, handler: Callable[..., Any] | str | None) -> Config:
    if isinstance(config, str | os.PathLike):
        config = Config.load(config)
    elif not isinstance(config, Config):
        config = Config(**{"group": "test", "topics": ["events"], **(config or {})})
    if handler is None:
        return config
    if len(config.handlers) > 1:
        raise ValueError("The config has several handlers. Write Harness(None, config) to run them all.")
    name, given = next(
        iter(config.handlers.items()), ("default", config.handler or HandlerSettings(call=handler))
    )
    own = given.model_copy(update={"call": handler, "url": None, "file": None})
    return config.model_copy(update={"handlers": {name: own}} if config.handlers else {"handler": own})


def _bytes(text: _Text) -> bytes | None:
    return text.encode() if isinstance(text, str) else text
