"""Implements the `redrive` command line.

Each command imports its dependencies only when it runs, so that `--help` starts quickly.
"""

import io
import sys


def main() -> None:
    """Run the command line, and end the process with the command's exit code."""
    from redrive.cli.app import app
    from redrive.runtime.process_exit import exit_process

    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        # Under an ASCII locale, printing a character such as "±" would otherwise crash the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    code = 1
    try:
        app(prog_name="redrive")
    except SystemExit as done:
        code = done.code if isinstance(done.code, int) else int(done.code is not None)
        if isinstance(done.code, str):
            print(done.code, file=sys.stderr)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        exit_process(code)
