"""Runs the service of `redrive dev --reload` in a child process that cannot outlive its parent."""

import os
import subprocess
import sys

# The child is the same command again. This variable tells it to use its parent's broker.
BROKER_VARIABLE = "_REDRIVE_DEV_BROKER"

# The guard reads the child's process id from a pipe, and kills the child's process group when the pipe
# closes. The kernel closes the pipe however the parent ends. A thread in the child could not do this job,
# because a handler that never releases the interpreter lock would keep that thread from running.
_GUARD = """
import os, signal, sys
if pid := sys.stdin.read():
    try:
        os.killpg(int(pid), signal.SIGKILL)
    except OSError:
        pass
"""
# The child reports its own id, so that it is guarded even if the parent is killed while starting it.
_CHILD = """
import os, sys
os.write({pipe}, b"%d" % os.getpid())
os.close({pipe})
sys.path[:], sys.argv[0] = {path!r}, "redrive"
from redrive.cli import main
main()
"""


class ServiceProcess:
    """One run of the service on the broker at `address`. Call `close` even if it has exited by itself."""

    def __init__(self, address: str) -> None:
        # Each process has its own session, so that Ctrl-C reaches only the parent. The child can still read
        # the terminal, which `breakpoint()` needs.
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD], stdin=subprocess.PIPE, start_new_session=True
        )
        assert self._guard.stdin is not None
        pipe = self._guard.stdin.fileno()
        self.child = subprocess.Popen(
            [sys.executable, "-c", _CHILD.format(pipe=pipe, path=sys.path), *sys.argv[1:]],
            env=os.environ | {BROKER_VARIABLE: address},
            pass_fds=[pipe],
            start_new_session=True,
        )

    def close(self) -> None:
        """Kill the service if it still runs, and every process that it has started."""
        self.child.kill()
        self._guard.communicate()
        self.child.wait()
