"""Calls the handlers and the `on_dead_letter` hook for the `Harness`, and records what happens."""

import asyncio
import dataclasses
import logging
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol

from redrive.adapters.handlers.binding import BoundHandlers
from redrive.adapters.handlers.dead_letter_hook import DeadLetterHook
from redrive.adapters.handlers.handler import Handler
from redrive.adapters.log import log
from redrive.core.model.dead_letter import DeadLetter, FailedRecord
from redrive.core.model.failure import Fault, summary
from redrive.core.model.message import Headers, Message
from redrive.core.model.record import Record
from redrive.core.model.work import Call, Faults
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.util.exceptions import forget_call, or_else
from redrive.testing.runners import Runner
from redrive.testing.views import FailedAttempt, PublishedRecord


class Results(Protocol):
    """The lists that a test reads. They are looked up each time, because a test may replace them."""

    calls: list[Message[Any]]
    failures: list[FailedAttempt]
    published: list[PublishedRecord]


class UserCode:
    """The code under test. `runner` decides on which thread or event loop it runs."""

    def __init__(self, bound: BoundHandlers, runner: Runner, results: Results) -> None:
        self.runner = runner
        self._results = results
        self._bound = bound
        self._interrupted = False

    async def call(self, call: Call) -> Faults:
        """Make one call of a handler or a fallback."""
        received: list[Message[Any]] = []
        handler = self._recording(self._bound.handlers[call.handler], received)
        if handler.is_async:
            faults = await self._call_async(handler, call)
        else:
            faults = await self.runner.call(partial(handler.run, call))
        self._raise_if_interrupted()
        if faults:
            self._record_failures(handler, call, faults, received)
        return faults

    def published(self, record: Record) -> None:
        """A record that a handler published has been stored."""
        headers = Headers(record.headers)
        self._results.published.append(PublishedRecord(record.topic, record.key, record.value, headers))

    async def dead_lettered(self, record: Record, error: BaseException | None) -> None:
        """Run the `on_dead_letter` hook to its end for a record of the DLQ. What it raises is only logged."""
        for hook in self._bound.dead_letter_hooks:
            await self.runner.call(partial(self._call_hook, hook, self.dead_letter(record), error))
        self._raise_if_interrupted()

    def dead_letter(self, record: Record) -> DeadLetter:
        """Return the dead letter that a record of the DLQ holds."""
        block = HeaderBlock(record)
        envelope = block.envelope()
        return DeadLetter(FailedRecord(block.stripped(), envelope, self._bound.codecs[envelope.handler]))

    def _record_failures(
        self, handler: Handler, call: Call, faults: Sequence[Fault | None], received: list[Message[Any]]
    ) -> None:
        messages = {id(message._record): message for message in received}
        for delivery, fault in zip(call.deliveries, faults, strict=True):
            if fault and fault.deferral is None:
                # The handler receives no message for a payload that cannot be decoded.
                message = messages.get(id(delivery.record)) or handler.message(call, delivery, None)
                self._results.failures.append(FailedAttempt(message, call.handler, fault))
        # A service without a hook clears each error, in case the same object is raised again. The harness
        # does so too, or its dead letters would have other stack traces. `FailedAttempt` restores the error.
        if not self._bound.dead_letter_hooks:
            for fault in faults:
                if fault and fault.error is not None:
                    forget_call(fault.error)

    def _recording(self, handler: Handler, received: list[Message[Any]]) -> Handler:
        """Wrap a handler so that its messages are added to `calls` and to `received`."""

        def record(message: Any) -> Any:
            received.extend(message if isinstance(message, list) else [message])
            self._results.calls += received
            try:
                return handler.function(message)
            except KeyboardInterrupt:
                self._interrupted = True
                raise

        return dataclasses.replace(handler, function=record)

    async def _call_async(self, handler: Handler, call: Call) -> Faults:
        # The result bypasses the task, because a handler that cancels its own task would discard it.
        result: Future[Faults] = Future()

        async def run() -> None:
            async with asyncio.timeout(handler.timeout) as timeout:
                faults = await handler.run_async(call)
            result.set_result(handler.timed_out(call) if timeout.expired() else faults)

        await self.runner.run_task(run())
        faults = result.result(0)
        if faults and self.runner.uses_test_loop:
            self._interrupted |= any(fault and type(fault.error) is KeyboardInterrupt for fault in faults)
        return faults

    def _call_hook(self, hook: DeadLetterHook, letter: DeadLetter, error: BaseException | None) -> None:
        try:
            hook.function(letter, error)
        except KeyboardInterrupt:
            self._interrupted = True
        except BaseException as raised:
            log(logging.ERROR, "A dead letter hook has failed", dead_letter=letter.id, cause=summary(raised))

    def _raise_if_interrupted(self) -> None:
        """Ctrl-C can land in code that runs on the test's thread. It must end the test, and not the call."""
        if self._interrupted:
            self._interrupted = False
            raise KeyboardInterrupt


def next_message(handler: Handler, call: Call, now: float) -> Message[Any]:
    """Return the message that a call at `now` would give the handler. Its value is `None` if unreadable."""
    [delivery] = call.deliveries
    context = dataclasses.replace(handler.context, clock=lambda: now)
    value = or_else(None, handler.decode, delivery.record)
    return dataclasses.replace(handler, context=context).message(call, delivery, value)
