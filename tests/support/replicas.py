"""Runs services as real processes, so that tests can signal and kill them."""

import json
import os
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support.forking import COMMAND, Forked, can_fork
from tests.support.programs import ROOT
from tests.support.waiting import wait_until


class Event(NamedTuple):
    kind: str
    id: object
    attempt: int
    time: float
    pid: int


class _Controls:
    def stop(self):
        self.send_signal(signal.SIGTERM)
        assert self.wait(60) == 0, self.log.read_text()

    def crash(self):
        self.kill()
        self.wait()

    def logged(self, text):
        return text in self.log.read_text()


class Replica(_Controls, subprocess.Popen):
    """A service in a new interpreter."""


class ForkedReplica(_Controls, Forked):
    """A service that starts sooner, because its imports are done."""


class Replicas:
    def __init__(self, directory, *, forks=False):
        self._forks = forks
        self.directory = directory
        self.started = []
        self._calls = (directory / "calls").open("ab")
        self._reading = (directory / "calls").open("rb")
        self._events, self._partial_line = [], b""

    def start(self, settings, *arguments):
        name = self.directory / f"replica-{len(self.started)}"
        handler = {} if "handlers" in settings else {"handler": "tests.support.scripted:handle"}
        name.with_suffix(".yaml").write_text(json.dumps(handler | settings))
        arguments, calls = ["run", "-c", name.with_suffix(".yaml"), *arguments], self._calls.fileno()
        env = os.environ | {"CALLS_FD": str(calls)}
        with name.with_suffix(".log").open("w") as log, Path(os.devnull).open() as stdin:
            if self._forks and can_fork():
                replica = ForkedReplica(arguments, {0: stdin, 2: log, calls: self._calls}, ROOT, env)
            else:
                replica = Replica([*COMMAND, *arguments], cwd=ROOT, env=env, pass_fds=[calls], stderr=log)
        replica.log = name.with_suffix(".log")
        self.started.append(replica)
        return replica

    def events(self, kind):
        # A read can end in the middle of a line that is being written.
        *lines, self._partial_line = (self._partial_line + self._reading.read()).split(b"\n")
        self._events += [Event(*json.loads(line)) for line in lines]
        return [event for event in self._events if event.kind == kind]

    def ids(self, kind="done"):
        return [event.id for event in self.events(kind)]

    def wait_for(self, count, kind="done", timeout=90):
        """Waits until `count` different message ids have an event of this kind."""
        wait_until(lambda: len(set(self.ids(kind))) >= count, timeout, self._logs)

    def _logs(self):
        tails = "\n".join(replica.log.read_text()[-1500:] for replica in self.started[-3:])
        return f"{len(self.ids('call'))} calls, {len(self.ids())} done.\n{tails}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for replica in self.started:
            replica.crash()
        self._calls.close()
        self._reading.close()
