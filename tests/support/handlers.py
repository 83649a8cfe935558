"""Handlers that record their calls and fail on demand."""

from redrive.testing import Harness


class Recorder:
    """A handler that records each message. If `error(message)` returns an exception, it raises that."""

    def __init__(self, error=lambda message: None):
        self.calls = []
        self.error = error

    def __call__(self, message):
        self.calls.append(message)
        if error := self.error(message):
            raise error

    @property
    def values(self):
        return [message.value for message in self.calls]


def always(error):
    """Returns a `Recorder` that raises `error` on every call."""
    return Recorder(lambda _: error)


def first_attempts_fail(count=1):
    """Returns a `Recorder` that fails each message's first `count` attempts with a transient error."""
    return Recorder(lambda message: message.attempt <= count and ConnectionError("down"))


def harness_after_sending(values, handler, config):
    harness = Harness(handler, config)
    for value in values:
        harness.send(value)
    return harness
