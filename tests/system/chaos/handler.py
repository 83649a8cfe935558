"""The replicas' handler. A header tells it how often to fail. It logs each call with the record's bytes."""

import json
import os
import time

from redrive import BusinessError


def handle(message):
    headers = [(name, _text(value)) for name, value in message.headers]
    _log_event("call", message, _text(message.key), _text(message.raw), headers)
    script = json.loads(message.headers.get("script"))
    time.sleep(script["sleep"])
    succeeds = message.attempt > script["fail"] and not script["reject"]
    _log_event("end", message, succeeds)
    if not succeeds:
        raise BusinessError("rejected") if message.attempt > script["fail"] else ConnectionError("down")


def _log_event(kind, message, *details):
    line = [kind, message.partition, message.offset, message.attempt, os.getpid(), time.time(), *details]
    # The newline comes first, so that a partial write after kill -9 does not corrupt the next line.
    os.write(int(os.environ["CALLS_FD"]), b"\n" + json.dumps(line).encode())


def _text(data):
    return None if data is None else data.hex()
