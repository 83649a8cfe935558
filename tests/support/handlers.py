from redrive.testing import Harness


class Recorder:
    """A handler that keeps what it is given, and raises what `error` gives for it."""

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
    return Recorder(lambda _: error)


def first_attempts_fail(count=1):
    return Recorder(lambda message: message.attempt <= count and ConnectionError("down"))


def harness_after_sending(values, handler, config):
    harness = Harness(handler, config)
    for value in values:
        harness.send(value)
    return harness
