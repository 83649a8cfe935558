"""Makes one call: decodes the payload, runs the handler's function, and classifies what it raises."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from redrive.core.classify.classifier import Classifier
from redrive.core.model.errors import Category, PoisonError
from redrive.core.model.failure import Fault
from redrive.core.model.message import Message
from redrive.core.model.record import Record
from redrive.core.model.work import Call, Delivery, Faults
from redrive.core.util.units import format_duration


@dataclass
class Context:
    """What the handlers of a running service share."""

    clock: Callable[[], float]
    wait_for: Callable[[Awaitable[Any]], Any]
    """Runs an awaitable on the service's event loop, from another thread."""
    state: Any = None
    closers: list[Callable[[], Awaitable[None]]] = field(default_factory=list)


@dataclass(frozen=True)
class Handler:
    """A function that takes one message. `run` and `run_async` return its failure instead of raising."""

    function: Callable[[Any], Any]
    is_async: bool
    decode: Callable[[Record], Any]
    classifier: Classifier
    timeout: float
    context: Context

    def run(self, call: Call) -> Faults:
        delivery, message = call.deliveries[0], None
        try:
            message = Message(
                self.decode(delivery.record),
                self.context.state,
                delivery.record,
                delivery.envelope,
                delivery.identity,
            )
            result = self.function(message)
            # A `def` wrapper around an async function returns before the work has been done.
            if result is not None and inspect.isawaitable(result):
                self.context.wait_for(result)
        except BaseException as error:
            return self._faults(call, error, [message or self._message(delivery, None)])
        return None

    async def run_async(self, call: Call) -> Faults:
        delivery, message = call.deliveries[0], None
        try:
            message = Message(
                self.decode(delivery.record),
                self.context.state,
                delivery.record,
                delivery.envelope,
                delivery.identity,
            )
            await self.function(message)
        except BaseException as error:
            return self._faults(call, error, [message or self._message(delivery, None)])
        return None

    def timed_out(self, call: Call) -> Faults:
        """The result of a call that has outlasted its timeout."""
        text = f"The call took longer than its timeout of {format_duration(self.timeout)}."
        return [Fault(Category.TRANSIENT, "TimeoutError", text)] * len(call.deliveries)

    def _message(self, delivery: Delivery, value: Any) -> Message[Any]:
        return Message(value, self.context.state, delivery.record, delivery.envelope, delivery.identity)

    def _faults(self, call: Call, error: BaseException, messages: list[Message[Any]]) -> list[Fault]:
        if error.__traceback__ and error.__traceback__.tb_frame.f_globals is globals():
            error.__traceback__ = error.__traceback__.tb_next  # Leave out Redrive's own frame.
        ladder, now = call.ladder, self.context.clock()
        faults = [self.classifier.fault(error, message, ladder, now) for message in messages]
        # An error object that is raised again would otherwise keep the frames and payloads of every call.
        error.__traceback__ = None
        return faults


class BatchHandler(Handler):
    """A function that takes a list of the messages that could be decoded, and may return their errors."""

    def run(self, call: Call) -> Faults:
        messages, undecoded = self._decoded(call)
        try:
            result = self.function(messages.copy()) if messages else None
            if inspect.isawaitable(result):
                result = self.context.wait_for(result)
        except BaseException as error:
            return _merged(self._faults(call, error, messages), undecoded)
        return _merged(self._returned(call, result, messages), undecoded)

    async def run_async(self, call: Call) -> Faults:
        messages, undecoded = self._decoded(call)
        try:
            result = await self.function(messages.copy()) if messages else None
        except BaseException as error:
            return _merged(self._faults(call, error, messages), undecoded)
        return _merged(self._returned(call, result, messages), undecoded)

    def _decoded(self, call: Call) -> tuple[list[Message[Any]], dict[int, Fault]]:
        messages, undecoded, decode, state = [], {}, self.decode, self.context.state
        for index, delivery in enumerate(call.deliveries):
            try:
                messages.append(
                    Message(
                        decode(delivery.record), state, delivery.record, delivery.envelope, delivery.identity
                    )
                )
            except Exception as error:
                (undecoded[index],) = self._faults(call, error, [self._message(delivery, None)])
        return messages, undecoded

    def _returned(self, call: Call, result: Any, messages: list[Message[Any]]) -> list[Fault | None]:
        if isinstance(result, list | tuple) and len(result) == len(messages):
            return [
                self._faults(call, entry, [message])[0] if isinstance(entry, BaseException) else None
                for entry, message in zip(result, messages, strict=True)
            ]
        # Any other collection may have been meant to name failures, so it must not count as a success.
        if isinstance(result, Iterable | BaseException) and not isinstance(result, str | bytes):
            text = f"The handler must return None, or a list as long as its batch of {len(messages)}."
            return [*self._faults(call, PoisonError(text), messages)]
        return [None] * len(messages)


def _merged(faults: Iterable[Fault | None], undecoded: dict[int, Fault]) -> Faults:
    merged = list(faults)
    for index, fault in undecoded.items():
        merged.insert(index, fault)
    return merged if any(merged) else None
