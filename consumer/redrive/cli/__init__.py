"""Implements the `redrive` command line.

Each command imports its dependencies only when it runs, so that `--help` starts quickly.
"""

import io
import os
import sys


def main() -> None:
    """Run the command line, and end the process with the command's exit code."""
    from redrive.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        # Under an ASCII locale, printing a character such as "±" would otherwise crash the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="redrive")
    except SystemExit as done:
        code = done.code if isinstance(done.code, int) else int(done.code is not None)
        _exit(code)


def _exit(code: int) -> None:
    import atexit
    from contextlib import suppress

    # Exit with os._exit. A normal exit would wait for the executor threads of abandoned handler calls, and
    # for Kafka clients whose broker is down.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
