"""Starts `redrive` processes by forking, because their imports would take a large part of the tests' time.

Each is a process of its own, with its own files, directory, environment and exit code.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

COMMAND = [sys.executable, "-m", "redrive"]
_NUMBER_BYTES = 11
# The server must not inherit what the first test to use it has changed.
_ENVIRONMENT = dict(os.environ)


def can_fork():
    """Returns False if a test has changed a variable that is read only at a start or an import."""
    changed = os.environ.items() ^ _ENVIRONMENT.items()
    return not any(name.startswith(("PYTHON", "LC_", "LANG", "TZ", "PROMETHEUS_")) for name, _ in changed)


@cache
def _server():
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", Path(__file__).with_name("server.py")]
        return ours, subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, env=_ENVIRONMENT)


class Forked:
    """A `redrive` process, with the part of `Popen` that tests use.

    `files` maps the process's descriptor numbers to open files.
    """

    def __init__(self, arguments, files, cwd=None, env=None):
        self.args = [*COMMAND, *map(str, arguments)]
        self.returncode = None
        self._channel, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_server()[0], [b"."], [each.fileno() for each in [theirs, *files.values()]])
        request = {
            "arguments": self.args[len(COMMAND) :],
            "numbers": list(files),
            "cwd": str(Path(cwd or ".").resolve()),
            "env": dict(env or os.environ),
        }
        self._channel.sendall(json.dumps(request).encode() + b"\n")
        self.pid = self._receive()
        self._waiter = threading.Thread(target=self._wait_for_exit, daemon=True)
        self._waiter.start()

    def _receive(self):
        return int(self._channel.recv(_NUMBER_BYTES, socket.MSG_WAITALL))

    def _wait_for_exit(self):
        with self._channel:
            self.returncode = self._receive()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._waiter.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(arguments, stdin, cwd, timeout):
    """Runs `redrive` like `subprocess.run`, and captures its output as text."""
    source, sink = os.pipe()
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        with os.fdopen(source) as reader:
            process = Forked(arguments, {0: reader, 1: stdout, 2: stderr}, cwd)
        try:
            with suppress(BrokenPipeError), os.fdopen(sink, "w") as writer:
                writer.write(stdin or "")
            code = process.wait(timeout)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(process.args, code, stdout.read(), stderr.read())
