"""Starts a child process, and ties it to its parent. Both ends of that arrangement are here.

A child is a fresh interpreter with the parent's command line, because Kafka clients do not survive a fork.
"""

import fcntl
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

from redrive.adapters.log import process_fields
from redrive.adapters.threads import spawn_daemon
from redrive.config.model import Config
from redrive.runtime.service import Service, run_as_process

# It holds the child's number, the pipe that closes when the parent ends, and the pipe for the child's port.
_VARIABLE = "_REDRIVE_CHILD"


class Child:
    """The parent's handle on one running child."""

    def __init__(self, number: int) -> None:
        self.port: int | None = None
        """The loopback port of the child's metrics and probes, once it listens."""
        parent_pipe, self._parent_pipe = os.pipe()
        self._port_pipe, port_pipe = os.pipe()
        os.set_blocking(self._port_pipe, False)
        os.set_inheritable(parent_pipe, True)
        os.set_inheritable(port_pipe, True)
        environment = os.environ | {_VARIABLE: f"{number},{parent_pipe},{port_pipe}"}
        command = [sys.executable, *sys.orig_argv[1:]]
        # Ctrl-C would end a child that is still importing with a traceback and exit code 1.
        self.pid = os.posix_spawn(sys.executable, command, environment, setsigmask=[signal.SIGINT])
        os.close(parent_pipe)
        os.close(port_pipe)

    def read_port(self) -> None:
        """Set `port`, if the child has sent it."""
        with suppress(BlockingIOError):
            if sent := os.read(self._port_pipe, 16):
                self.port = int(sent)

    def close(self) -> None:
        """Release the pipes of a child that has ended."""
        os.close(self._parent_pipe)
        os.close(self._port_pipe)


def is_child() -> bool:
    """Whether a parent has started this process."""
    return _VARIABLE in os.environ


def run_as_child(config: Config, stages: Iterable[str]) -> None:
    """Run the service as one of the parent's processes."""
    # A program that a handler starts must inherit neither the variable nor the pipes.
    number, parent_pipe, port_pipe = map(int, os.environ.pop(_VARIABLE).split(","))
    process_fields["process"] = number
    os.set_inheritable(parent_pipe, False)
    os.set_inheritable(port_pipe, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    _die_with_parent(parent_pipe)
    for properties in (config.kafka.shared, config.kafka.consumer):
        if properties.get("group.instance.id"):
            properties["group.instance.id"] += f"-{number}"
    service = Service(config.model_copy(update={"processes": 1, "listen": None}), stages=stages)
    run_as_process(service, (lambda port: os.write(port_pipe, b"%d" % port)) if config.listen else None)
    # After Ctrl-C, which reaches all processes, the parent's SIGTERM must not cut this exit short.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _die_with_parent(pipe: int) -> None:
    """Have this process killed when `pipe` closes. A drain would overlap with the parent's replacement."""
    if sys.platform == "linux":
        # The kernel sends the signal, so this works even if a handler never releases the interpreter lock.
        fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(pipe, 1)
        os.kill(os.getpid(), signal.SIGKILL)

    # The thread covers other systems, and a parent that has ended already.
    spawn_daemon("parent", watch)
