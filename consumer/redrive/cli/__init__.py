"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import io
import os
import sys


def main() -> None:
    from redrive.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        # Under an ASCII locale, a "±" would otherwise end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="redrive")
    except SystemExit as done:
        code = done.code if isinstance(done.code, int) else int(done.code is not None)
        _exit(code)


def _exit(code: int) -> None:
    import atexit
    from contextlib import suppress

    # A normal exit would wait for abandoned calls' executors, and for clients of a broker that is down.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
