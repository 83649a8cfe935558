import itertools
import os
import socket
import time
from contextlib import suppress

# A port that the kernel picks may go to an outgoing connection before its server has started. These lie
# below that range, and each parallel worker has its own.
_PORTS_EACH = 2000
_FIRST_PORT = 12_000 + _PORTS_EACH * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]) % 10)
_turns = itertools.count(os.getpid() * 97)


def wait_until(condition, timeout=60, explain=lambda: ""):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still waiting after {timeout} s. {explain()}"
        time.sleep(0.03)
    return value


def free_port():
    while True:
        port = _FIRST_PORT + next(_turns) % _PORTS_EACH
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
