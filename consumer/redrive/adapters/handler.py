"""Makes one call: decodes, runs the handler's function, and classifies what it raises."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from redrive.adapters.formats import Decoder
from redrive.core.classifier import Classifier
from redrive.core.errors import Category
from redrive.core.failure import Fault
from redrive.core.job import Call, Faults
from redrive.core.message import Message
from redrive.core.units import format_duration


@dataclass
class Context:
    """What the handlers of a running service share."""

    clock: Callable[[], float]
    wait_for: Callable[[Awaitable[Any]], Any]
    """Runs an awaitable on the service's event loop, from another thread."""
    state: Any = None


@dataclass(frozen=True)
class Handler:
    function: Callable[[Any], Any]
    is_async: bool
    decode: Decoder
    classifier: Classifier
    timeout: float
    context: Context

    def run(self, call: Call) -> Faults:
        job, message = call.jobs[0], None
        try:
            message = Message(
                self.decode(job.record), self.context.state, job.record, job.envelope, job.identity
            )
            result = self.function(message)
            # A plain wrapper around an async function has done nothing yet when it returns.
            if result is not None and inspect.isawaitable(result):
                self.context.wait_for(result)
        except BaseException as error:
            return self._failed(call, error, message)
        return None

    async def run_async(self, call: Call) -> Faults:
        job, message = call.jobs[0], None
        try:
            message = Message(
                self.decode(job.record), self.context.state, job.record, job.envelope, job.identity
            )
            await self.function(message)
        except BaseException as error:
            return self._failed(call, error, message)
        return None

    def timed_out(self, call: Call) -> Faults:
        text = f"The call took longer than its timeout of {format_duration(self.timeout)}."
        return [Fault(Category.TRANSIENT, "TimeoutError", text)] * len(call.jobs)

    def _failed(self, call: Call, error: BaseException, message: Message[Any] | None) -> Faults:
        job = call.jobs[0]
        message = message or Message(None, self.context.state, job.record, job.envelope, job.identity)
        # The first frame is Redrive's own.
        error = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
        fault = self.classifier.fault(error, message, call.station.policy.ladder, self.context.clock())
        # An error object that is raised again would otherwise keep the frames and payloads of every call.
        error.__traceback__ = None
        return [fault]
