"""Tests that a daemon thread cannot spoil the exit code of a clean stop."""

import subprocess
import sys

import pytest

# The thread begins to write after Redrive's last step, and a full pipe keeps it there while Python exits.
PROGRAM = """
import atexit, os, sys, threading
from redrive.runtime.process_exit import free_modules_at_exit, run_and_exit

reading, writing = os.pipe()
os.dup2(writing, {descriptor})
may_write, text = threading.Event(), "x" * 1_000_000

def write():
    may_write.wait()
    {write}

def wait_for_write():
    may_write.set()
    os.read(reading, 1)

threading.Thread(target=write, daemon=True).start()
atexit.register(wait_for_write)
run_and_exit(free_modules_at_exit)
"""


@pytest.mark.parametrize(("descriptor", "write"), [(1, "print(text)"), (2, "print(text, file=sys.stderr)")])
def test_a_daemon_thread_that_is_writing_does_not_abort_the_exit(monkeypatch, descriptor, write):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    program = PROGRAM.format(descriptor=descriptor, write=write)
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
