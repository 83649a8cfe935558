"""The handler that the released code runs while the fixtures are recorded. It leaves work unfinished."""

import threading

from redrive import TransientError
from tests.support import scripted


def handle(message):
    """Acts as the scripted handler, but a message can hang, or wait `wait` seconds for its last retry."""
    script = message.value
    if script.get("hang"):
        scripted.log_event("call", message)
        threading.Event().wait()
    if "wait" in script and message.attempt == script["fail"]:
        scripted.log_event("call", message)
        raise TransientError("busy", retry_after=script["wait"])
    scripted.handle(message)
