"""The replicas' handlers. Each has a header that tells it how often to fail, and logs each call."""

import json
import os
import time

from redrive import BusinessError

# A record goes to each of these handlers for which it has a script.
HANDLERS = ["default", "audit", "search"]


def script_header(handler):
    return f"script-{handler}"


def default(message):
    _handle("default", message)


def audit(message):
    _handle("audit", message)


def search(message):
    _handle("search", message)


def _handle(handler, message):
    headers = [(name, _text(value)) for name, value in message.headers]
    _log_event("call", handler, message, _text(message.key), _text(message.raw), headers)
    script = json.loads(message.headers.get(script_header(handler)))
    time.sleep(script["sleep"])
    succeeds = bool(message.replays) or (message.attempt > script["fail"] and not script["reject"])
    _log_event("end", handler, message, succeeds)
    if not succeeds:
        raise BusinessError("rejected") if message.attempt > script["fail"] else ConnectionError("down")


def _log_event(kind, handler, message, *details):
    call = [handler, message.partition, message.offset, message.attempt, message.replays, os.getpid()]
    line = [kind, *call, time.time(), *details]
    # The newline comes first, so that a partial write after kill -9 does not corrupt the next line.
    os.write(int(os.environ["CALLS_FD"]), b"\n" + json.dumps(line).encode())


def _text(data):
    return None if data is None else data.hex()
