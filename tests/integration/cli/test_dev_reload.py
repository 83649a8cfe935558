"""`redrive dev --reload`, run as a real process on files that the tests edit."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from redrive.cli.app import app
from tests.support.kafka import Kafka, redrive
from tests.support.shown_commands import page_text
from tests.support.waiting import wait_until

HANDLER = """
import os, re, subprocess, sys, time
from redrive import BusinessError

def handle(message):
    if message.value == "reject":
        raise BusinessError("rejected")
    if message.value == "fail" and message.attempt == 1:
        raise TimeoutError
    if message.value == "crash":
        os._exit(70)
    if message.value in ("slow", "stuck"):
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
        os.write(1, f"started {message.value}\\n".encode())
        while message.value == "slow" and not os.path.exists("release"):
            time.sleep(0.01)
        if message.value == "stuck":
            re.match("(a+)+b", "a" * 80)  # This match never releases the interpreter lock.
    os.write(1, f"VERSION handled {message.value}\\n".encode())
"""
CONFIG = "{handler: 'app:handle', topics: TOPIC, retry_levels: [{delay: 1h}]}"


class Dev(subprocess.Popen):
    def __init__(self, *arguments, **options):
        self.log, self._seen = Path("log").resolve(), 0
        with self.log.open("w") as output:
            command = [sys.executable, "-m", "redrive", "dev", "--reload", *arguments]
            super().__init__(command, stdout=output, stderr=output, start_new_session=True, **options)

    def expect(self, pattern):
        """Waits for `pattern` in the output that follows the previous match."""
        search = re.compile(pattern).search
        found = wait_until(lambda: search(self.log.read_text(), self._seen), explain=self.log.read_text)
        self._seen = found.end()
        return found[0]

    def connect(self):
        self.address = self.expect(r"127\.0\.0\.1:\d+")
        self.console = self.expect(r"http://\S+")

    def send(self, *values, topic="events"):
        Kafka(self.address).send(*values, topic=topic, partition=0)

    def command(self, *arguments):
        done = CliRunner().invoke(app, [*arguments, "-b", self.address, "-g", "dev"])
        assert done.exit_code == 0, done.output
        return done.stdout


@pytest.fixture
def start():
    started = []
    save("app.py", "v1")
    Path("redrive.yaml").write_text(CONFIG.replace("TOPIC", "events"))
    yield lambda *arguments, **options: started.append(Dev(*arguments, **options)) or started[-1]
    for dev in started:
        dev.kill()
        dev.wait()


def save(path, version):
    Path(path).write_text(HANDLER.replace("VERSION", version))


def living():
    """Returns the parent of each process that has not ended, by process id."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True)
    rows = map(str.split, table.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def descendants(pid):
    parents, found = living(), [pid]
    for each in found:
        found += [child for child, parent in parents.items() if parent == each]
    return set(found[1:])


def test_dead_letters_and_waiting_retries_outlast_edits_a_syntax_error_and_a_broken_config(start):
    dev = start()
    dev.connect()
    dev.send("reject", "fail", "first")
    dev.expect("v1 handled first")

    Path("app.py").write_text("def handle(:")
    dev.expect("SyntaxError")
    dev.expect("exited with code 2")
    Path("redrive.yaml").write_text("topics: [")
    dev.expect(r"redrive.yaml changed.*\nredrive.yaml.*")
    dev.send("second")
    save("app.py", "v2")
    dev.expect("Save a change")
    Path("new.yaml").write_text(CONFIG.replace("TOPIC", "[events, orders]"))
    Path("new.yaml").replace("redrive.yaml")
    dev.expect("v2 handled second")
    dev.send("third", topic="orders")
    dev.expect("v2 handled third")

    assert json.loads(dev.command("dlq", "list", "--json"))["error_message"] == "rejected"
    dev.command("retries", "run-now", "--yes")
    dev.expect("v2 handled fail")
    assert "orders" in page_text(dev.console)
    assert dev.log.read_text().count("handled first") == 1


def test_a_handler_and_a_config_outside_the_working_directory_are_watched(start, tmp_path):
    for folder in ("project", "library/shop", "project/.venv"):
        Path(folder).mkdir(parents=True)
    source = tmp_path / "library/shop/orders.py"
    save(source, "v1")
    Path("redrive.yaml").write_text("concurrency: many")
    path = os.pathsep.join([str(tmp_path / "library"), *sys.path])
    dev = start(
        "shop.orders:handle", "-c", "../redrive.yaml", cwd="project", env=os.environ | {"PYTHONPATH": path}
    )
    dev.expect("Save a change")
    Path("redrive.yaml").write_text("concurrency: 2")
    dev.connect()
    dev.send("first")
    dev.expect("v1 handled first")

    Path("project/notes.txt").write_text("This is not source.")
    Path("project/.venv/library.py").write_text("")
    # With the same size and time, Python would take the cached bytecode of v1 for this file's.
    before = source.stat()
    save(source, "v2")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    dev.expect(r"shop/orders.py changed(?s:.*)Partitions assigned")
    dev.send("second")
    dev.expect("v2 handled second")
    assert dev.log.read_text().count("Restarting") == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_stop_lets_the_running_call_finish_and_leaves_no_process(number, start):
    dev = start()
    dev.connect()
    dev.send("slow")
    dev.expect("started slow")
    processes = descendants(dev.pid)
    assert len(processes) == 3  # These are the service, its guard, and the handler's own child.
    os.killpg(dev.pid, number)  # A terminal signals the whole group.
    dev.expect("Waiting for running calls")
    Path("release").touch()
    assert dev.wait(60) == 0
    dev.expect("v1 handled slow")
    wait_until(lambda: not processes & living().keys(), 10)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "repeated-ctrl-c"])
def test_a_stuck_service_does_not_outlive_its_parent(number, start):
    dev = start()
    dev.connect()
    dev.send("stuck")
    dev.expect("started stuck")
    processes = descendants(dev.pid)
    assert len(processes) == 3
    wait_until(lambda: dev.send_signal(number) or dev.poll() is not None, 20)
    wait_until(lambda: not processes & living().keys(), 10)


def test_a_crashed_service_starts_again_at_the_next_save(start):
    dev = start()
    dev.connect()
    dev.send("crash")
    dev.expect("exited with code 70")
    Path("app.py").write_text("handle = print")
    dev.expect("Started")


def test_a_mistake_that_no_save_could_fix_ends_the_command():
    done = redrive("dev", "--reload", "app:handle", "-c", "missing.yaml")
    assert (done.returncode, "missing.yaml" in done.stderr) == (2, True)
