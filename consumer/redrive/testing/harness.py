"""Defines `Harness`, the test kit for handlers."""

import asyncio
import dataclasses
import os
import time
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import copy_context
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
from redrive.core.model.work import Call, Faults
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.util.units import parse_duration, to_datetime
from redrive.testing.driver import Driver

_Text = str | bytes | None
_Settings = Config | Mapping[str, Any] | str | os.PathLike[str] | None


class Harness:
    """Runs handlers on the real engine, with in-memory topics and a virtual clock.

    The clock moves only in `advance` and `drain`. An error that a handler raises does not reach the test.
    It is retried or dead-lettered as in a service, so assert on `calls` and `dead_letters`. The exception
    is `KeyboardInterrupt`, which ends the test.

    Attributes:
        calls: Every message that a handler received, in order. A batch adds each of its messages.
    """

    def __init__(
        self,
        handler: Callable[..., Any] | str | None,
        config: _Settings = None,
        state: Any = None,
    ) -> None:
        """Set up the engine. Nothing connects to Kafka or Redis.

        Args:
            handler: A callable, or its name as `"module:function"`. It replaces the config's handler. Pass
                `None` to run the handlers that the config names.
            config: A `Config`, the path of a config file, or a dict of only the settings that matter to the
                test. With a dict or `None`, the group defaults to `test` and the topic to `events`.
            state: The value of `message.state`. The service's `lifespan` is not entered.

        Raises:
            ConfigError: The config is invalid, or a handler is missing or cannot be loaded.
            ValueError: `handler` is given, but the config has several handlers.
        """
        self.calls: list[Message[Any]] = []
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
        """The time on the virtual clock, in UTC. It starts at the real time, rounded down to a second."""
        return to_datetime(round(self._driver.now * 1000))

    @property
    def dead_letters(self) -> list[DeadLetter]:
        """A new list of the dead letters that have not been replayed, oldest first within each DLQ."""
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
        """Write a record to a source topic, and run everything that is due without moving the clock.

        Args:
            value: The payload, which is encoded in the format of the first handler. Bytes are written
                unchanged, and `None` is a tombstone.
            key: The record's key. Text is encoded as UTF-8.
            headers: A mapping, or `(name, value)` pairs. Text values are encoded as UTF-8.
            topic: One of the config's topics. Defaults to the first.

        Raises:
            ValueError: `topic` is not one of the config's topics.
            TypeError, ValueError: `value` cannot be encoded in the format.
        """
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
        """Move the clock forward, and run each retry when it becomes due.

        Args:
            duration: A text such as `"30s"`, a number of seconds, or a timedelta.

        Raises:
            ValueError: The duration is negative, or the text is not a duration with a unit.
        """
        if isinstance(duration, timedelta):
            duration = duration.total_seconds()
        seconds = parse_duration(duration) if isinstance(duration, str) else duration
        if seconds < 0:
            raise ValueError("The clock moves only forward.")
        self._driver.run_until(self._driver.now + seconds)

    def drain(self) -> None:
        """Move the clock forward until every record has been handled, dead-lettered or dropped."""
        self._driver.run_until()

    def replay(self) -> int:
        """Send every dead letter to level 1 with a fresh ladder, and run everything that is due.

        The records are built as in a real replay, but there is no `max_replays` limit. The clock does not
        move, so call `drain` to run any retries that follow.

        Returns:
            The number of dead letters that were replayed.

        Raises:
            ValueError: The config has no retry levels.
        """
        # Imported here, so that tests without a replay do not load the Kafka client and SQLite.
        from redrive.ops.context import OpsContext
        from redrive.ops.replay.replay_records import Destination, ReplayRecordBuilder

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
        self._driver.run_due()
        return len(letters)

    def _recording(self, handler: Handler) -> Handler:
        """Wrap a handler so that its messages are added to `calls`."""

        def record(message: Any) -> Any:
            self.calls += message if isinstance(message, list) else [message]
            try:
                return handler.function(message)
            except KeyboardInterrupt:
                # The handler runs on the test's thread. Ctrl-C must end the test, and not count as a failed
                # attempt.
                self._interrupted = True
                raise

        return dataclasses.replace(handler, function=record)

    def _run(self, call: Call) -> Faults:
        handler = self._handlers[call.handler]
        # Each call gets a copy of the test's context variables, so that what it sets reaches no other call.
        faults = self._run_async(handler, call) if handler.is_async else copy_context().run(handler.run, call)
        if self._interrupted:
            self._interrupted = False
            raise KeyboardInterrupt
        return faults

    def _run_async(self, handler: Handler, call: Call) -> Faults:
        # The result bypasses the task, because a handler that cancels its own task would discard it.
        result: Future[Faults] = Future()

        async def run() -> None:
            async with asyncio.timeout(handler.timeout) as timeout:
                faults = await handler.run_async(call)
            result.set_result(handler.timed_out(call) if timeout.expired() else faults)

        with suppress(CancelledError):
            self._wait_for(run())
        return result.result(0)

    def _wait_for(self, awaitable: Awaitable[Any]) -> Any:
        return self._events.wait_for(awaitable)

    @cached_property
    def _events(self) -> EventLoop:
        # Async handlers get an event loop on a separate thread, because an async test's own loop is busy
        # running the test.
        events = EventLoop()
        weakref.finalize(self, _close, events, self._closers)
        return events


def _close(events: EventLoop, closers: list[Callable[[], Awaitable[None]]]) -> None:
    async def close() -> None:
        for closer in closers:
            await closer()
        events.stop()

    # Do not wait for the result. The garbage collector may call this on any thread, even the loop's own.
    asyncio.run_coroutine_threadsafe(close(), events.loop)


def _with_handler(config: _Settings, handler: Callable[..., Any] | str | None) -> Config:
    """Build the `Config`, with `handler` in place of the configured one if it is given."""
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
