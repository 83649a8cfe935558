"""The handler that the released code runs while the fixtures are recorded. It leaves work unfinished."""

import threading

from redrive import Defer, TransientError
from tests.support import scripted


def handle(message):
    """Acts as the scripted handler, but a message can hang, be deferred, or wait for its last retry."""
    script = message.value
    if script.get("hang"):
        scripted.log_event("call", message)
        threading.Event().wait()
    if "defer" in script:
        scripted.log_event("call", message)
        raise Defer(f"{script['defer']}s")
    if "wait" in script and message.attempt == script["fail"]:
        scripted.log_event("call", message)
        raise TransientError("busy", retry_after=script["wait"])
    scripted.handle(message)
