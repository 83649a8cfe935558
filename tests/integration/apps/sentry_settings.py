"""The Django example's settings, with a Sentry transport that writes each event to a file."""

import functools
import json
from pathlib import Path
from unittest.mock import patch

import sentry_sdk
from sentry_sdk.transport import Transport


class FileTransport(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            with Path("sentry.jsonl").open("a") as file:
                file.write(json.dumps(event) + "\n")


with patch("sentry_sdk.init", functools.partial(sentry_sdk.init, transport=FileTransport())):
    from shop.settings import *  # noqa: F403
