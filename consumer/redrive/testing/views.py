"""Defines the entries of `Harness.failures`, `Harness.waiting` and `Harness.published`."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from redrive.core.model.failure import Fault, summary
from redrive.core.model.message import Headers, Message
from redrive.core.util.exceptions import context_of, traceback_of


class FailedAttempt:
    """One message's failure in one call of a handler or a fallback.

    Attributes:
        message: The message that the handler received. Its `value` is `None` if the payload cannot be
            decoded.
        handler: The handler's name, which is `default` for an unnamed one. The first fallback of `billing`
            is named `billing fallback 1`.
        category: The category of the error.
    """

    __slots__ = ("_context", "_error", "_traceback", "category", "handler", "message")

    def __init__(self, message: Message[Any], handler: str, fault: Fault) -> None:
        """Describe a fault that has just happened. Only Redrive calls this."""
        self.message = message
        self.handler = handler
        self.category = fault.category
        self._error = error = fault.error
        self._traceback = None if error is None else traceback_of(error)
        self._context = None if error is None else context_of(error)

    @property
    def error(self) -> BaseException | None:
        """The exception itself, with its traceback. It is `None` if the call outlasted its `timeout`."""
        if self._error is not None:
            # A mock raises one object on every attempt, so each attempt puts its own traceback back.
            BaseException.with_traceback(self._error, self._traceback)
            vars(BaseException)["__context__"].__set__(self._error, self._context)
        return self._error

    def __repr__(self) -> str:
        cause = "timeout" if self._error is None else summary(self._error)
        return f"<FailedAttempt of {self.handler} on {self.message!r}: {self.category}, {cause}>"


@dataclass(frozen=True)
class WaitingRetry:
    """A retry that has yet to run, or a message that waits behind an earlier one of its key.

    Attributes:
        message: The message as the handler will receive it, so its `attempt` is that of the retry.
        handler: The handler's name, which is `default` for an unnamed one.
        stage: The stage that holds it, such as `retry-fast`. A message of a blocked key is on `main` for
            three seconds, and then on `retry-waiting`.
        due: The earliest time at which the retry may run, in UTC. It is in the past if a breaker or a rate
            limit holds the retry back. It is `None` for a message of a blocked key.
        behind: The message at the head of the blocked key: a retry, a dead letter under `dlq.hold_key`, or
            an earlier waiting message. It is `None` if there is none.
    """

    message: Message[Any]
    handler: str
    stage: str
    due: datetime | None
    behind: Message[Any] | None = None


@dataclass(frozen=True)
class PublishedRecord:
    """A record that a handler has published, as Kafka would store it.

    Attributes:
        topic: The topic that it was written to.
        key: Its key as bytes, or `None` if it has no key.
        value: Its payload as bytes, or `None` for a tombstone.
        headers: Its headers, including those that Redrive adds.
    """

    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers

    def json(self) -> Any:
        """Return the payload decoded as JSON, or `None` for a tombstone.

        Raises:
            ValueError: The payload is not JSON.
        """
        return None if self.value is None else json.loads(self.value)
