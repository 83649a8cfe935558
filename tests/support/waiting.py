"""Waits for conditions, and finds free ports for the servers that tests start."""

import itertools
import os
import socket
import time
from contextlib import suppress

# The kernel may give an ephemeral port to an outgoing connection before the server has bound it. These ports
# are below the ephemeral range, and each parallel worker has its own range.
_PORTS_PER_WORKER = 2000
_FIRST_PORT = 12_000 + _PORTS_PER_WORKER * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]) % 10)
_port_counter = itertools.count(os.getpid() * 97)


def wait_until(condition, timeout=60, explain=lambda: ""):
    """Polls `condition` until it returns a true value, and returns that value."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"Still waiting after {timeout} s. {explain()}"
        # A poll takes CPU time from the work that it waits for, so a long wait polls less often.
        time.sleep(min(0.02 + waited / 10, 0.15))
    return value


def free_port():
    while True:
        port = _FIRST_PORT + next(_port_counter) % _PORTS_PER_WORKER
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
