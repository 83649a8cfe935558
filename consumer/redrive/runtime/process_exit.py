"""Ends the process of the command line. A service that is embedded in another program never uses this.

The process ends by Python's own exit, which waits for threads and executors, runs the `atexit` functions, and
then frees the modules. Any of these steps may hang, so a deadline stands over them.
"""

import atexit
import faulthandler
import io
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from redrive.runtime.shutdown import Shutdown

# These are seconds after the service's own deadline.
_EXIT_AFTER = 0.9
_ABORT_AFTER = 1.4
# How long a command that runs no service waits for the threads and `atexit` functions of the user's modules.
_COMMAND_EXIT_TIME = 5.0

_shutdown: "Shutdown | None" = None
_exit_code: int | None = None
_frees_modules = False
_kept: list[object] = []


def run_and_exit(command: Callable[[], object]) -> NoReturn:
    """Run a command, and end the process with its exit code."""
    global _exit_code
    atexit.register(_finish)  # The function that is registered first runs last.
    try:
        command()
        _exit_code = 0
    except SystemExit as done:
        _exit_code = done.code if isinstance(done.code, int) else int(done.code is not None)
        if isinstance(done.code, str):
            print(done.code, file=sys.stderr)
    except BaseException as error:
        _exit_code = 1
        sys.excepthook(type(error), error, error.__traceback__)
    if _shutdown:
        _shutdown.request()
    else:
        timer = threading.Timer(_COMMAND_EXIT_TIME, _finish, [True])
        timer.daemon = True
        timer.start()
    sys.exit(_exit_code)


def free_modules_at_exit() -> None:
    """Let Python free the modules at exit, which flushes the files that a handler has left open.

    Other commands skip that step, because it can wait for a Kafka client whose broker is down.
    """
    global _frees_modules
    _frees_modules = True


def enforce_deadline(shutdown: "Shutdown") -> None:
    """End the process with code 1 if it still exists a second after the deadline of `shutdown`."""
    global _shutdown
    _shutdown = shutdown
    requested, pid = threading.Event(), os.getpid()

    def on_request() -> None:
        if os.getpid() == pid:
            # This timer runs in C, so it works even if a thread never releases the interpreter lock, and
            # while Python frees the modules.
            file = 2 if _stderr_is_writable() else os.open(os.devnull, os.O_WRONLY)
            faulthandler.dump_traceback_later(shutdown.time_left + _ABORT_AFTER, exit=True, file=file)
            requested.set()

    def watch() -> None:
        requested.wait()
        time.sleep(max(shutdown.time_left + _EXIT_AFTER, 0))
        try:
            if _exit_code is not None:
                shutdown.phase = _exit_phase()
            # `sys.stderr` and logging have locks, which a stuck thread may hold.
            if _stderr_is_writable():
                os.write(2, f"{shutdown.missed_deadline()}\n".encode(errors="replace")[-select.PIPE_BUF :])
        finally:
            os._exit(1)

    threading.Thread(target=watch, name="redrive-deadline", daemon=True).start()
    shutdown.on_request(on_request)


def _finish(is_late: bool = False) -> None:
    # If a stuck thread holds a stream, this waits until the deadline. Python's own flush would abort instead.
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # The stream may be absent or closed.
            stream.flush()
    if is_late or not _frees_modules:
        os._exit(1 if _exit_code is None else _exit_code)
    _unbuffer_standard_streams()
    # Python clears the globals only of modules that are still referenced. Those of any other module would
    # stay, with their files unflushed, for as long as a daemon thread refers to one of its functions.
    _kept.extend(sys.modules.values())


def _unbuffer_standard_streams() -> None:
    """Replace stdout and stderr with streams that have no buffer, and so no lock.

    Python stops daemon threads wherever they are, and then flushes these streams. It aborts if a stopped
    thread holds the lock of one.
    """
    for name in ("stdout", "stderr"):
        with suppress(AttributeError, OSError, ValueError):
            old = getattr(sys, f"__{name}__")
            file = io.FileIO(old.fileno(), "w", closefd=False)
            new = io.TextIOWrapper(file, old.encoding, old.errors, write_through=True)
            _kept.extend([old, getattr(sys, name)])  # Another thread may be about to write to one.
            setattr(sys, name, new)
            setattr(sys, f"__{name}__", new)


def _exit_phase() -> str:
    main = threading.main_thread()
    names = ", ".join(each.name for each in threading.enumerate() if not each.daemon and each is not main)
    return f"waiting for the threads {names}" if names else "running atexit functions or flushing output"


def _stderr_is_writable() -> bool:
    try:
        return bool(select.select([], [2], [], 0)[1])
    except OSError:
        return False
