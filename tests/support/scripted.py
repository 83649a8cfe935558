"""The default handler for replicas. It logs each call first, then does what the payload tells it to do."""

import json
import os
import time

from redrive import BusinessError, Defer


def handle(message):
    script = message.value
    log_event("call", message)
    time.sleep(script.get("sleep", 0))
    while "until" in script and not os.access(script["until"], os.F_OK):
        time.sleep(0.01)
    if script.get("crash"):
        os._exit(70)
    if script.get("reject") and not message.replays:
        raise BusinessError("rejected")
    if os.access(script.get("down_while", ""), os.F_OK):
        raise ConnectionError("down")
    if "defer_until" in script and not os.access(script["defer_until"], os.F_OK):
        raise Defer("1s")
    if message.attempt <= script.get("fail", 0):
        raise ConnectionError("down")
    if "publish" in script:
        message.publish(script["publish"], script["id"])
    log_event("done", message)


def log_event(event, message):
    line = [event, message.value["id"], message.attempt, time.time(), os.getpid()]
    os.write(int(os.environ["CALLS_FD"]), json.dumps(line).encode() + b"\n")
