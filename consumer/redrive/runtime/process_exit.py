"""Ends the process of the command line. A service that is embedded in another program never uses this.

A normal exit would wait for Kafka clients whose broker is down. So the process ends with `os._exit`, after
the steps of Python's own exit that the user's code relies on.
"""

import atexit
import faulthandler
import gc
import io
import os
import select
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from redrive.runtime.shutdown import Shutdown

# These are seconds after the service's own deadline.
_EXIT_AFTER = 0.9
_ABORT_AFTER = 1.4

_shutdown: "Shutdown | None" = None


def enforce_deadline(shutdown: "Shutdown") -> None:
    """End the process with code 1 if it still exists a second after the deadline of `shutdown`."""
    global _shutdown
    _shutdown = shutdown
    requested, pid = threading.Event(), os.getpid()

    def on_request() -> None:
        if os.getpid() == pid:
            # This timer runs in C, so it works even if a thread never releases the interpreter lock.
            file = 2 if _stderr_is_writable() else os.open(os.devnull, os.O_WRONLY)
            faulthandler.dump_traceback_later(shutdown.time_left + _ABORT_AFTER, exit=True, file=file)
            requested.set()

    def watch() -> None:
        requested.wait()
        time.sleep(max(shutdown.time_left + _EXIT_AFTER, 0))
        try:
            # `sys.stderr` and logging have locks, which a stuck thread may hold.
            if _stderr_is_writable():
                os.write(2, f"{shutdown.missed_deadline()}\n".encode(errors="replace")[-select.PIPE_BUF :])
        finally:
            os._exit(1)

    threading.Thread(target=watch, name="redrive-deadline", daemon=True).start()
    shutdown.on_request(on_request)


def exit_process(code: int) -> NoReturn:
    """Wait for a service's non-daemon threads, run the `atexit` functions, flush open files, and exit."""
    try:
        if _shutdown:
            _shutdown.request()
            # Any later step may hang, so save what has been written so far.
            _flush_files(close=False)
            _shutdown.phase = "waiting for threads"
            waiter = threading.Thread(target=_join_threads, name="redrive-exit", daemon=True)
            waiter.start()
            waiter.join(max(_shutdown.time_left - 1, 0.1))
            _shutdown.phase = "running atexit functions"
        atexit._run_exitfuncs()
        if _shutdown:
            _shutdown.phase = "flushing files and output"
        _flush_files(close=True)
        if _shutdown:
            waiter.join(0.2)  # An atexit function may have told the threads to end.
            if waiter.is_alive():
                code = code or 1
                names = ", ".join(thread.name for thread in _non_daemon_threads()) or "of an executor"
                _shutdown.phase = f"waiting for the threads {names}"
                print(_shutdown.missed_deadline(), file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
    finally:
        os._exit(code)


def _join_threads() -> None:
    # Executors register here to finish their work, and to end their threads and processes.
    for function in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
        function()
    while threads := _non_daemon_threads():
        threads[0].join()


def _non_daemon_threads() -> list[threading.Thread]:
    return [each for each in threading.enumerate() if not each.daemon and each is not threading.main_thread()]


def _flush_files(*, close: bool) -> None:
    """Flush the files that are still open, from the outermost layer in. Python does this as it frees them.

    With `close`, layers such as gzip are closed, because only that completes their format.
    """
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if io.IOBase.__base__ in kind.__mro__}
    standard = {
        id(each) for stream in (sys.__stdout__, sys.__stderr__) if stream for each in (stream, stream.buffer)
    }
    files: list[Any] = [each for each in objects if type(each) in kinds and id(each) not in standard]
    for file in sorted(files, key=_layer):
        with suppress(Exception):
            if file.writable():
                file.close() if close and _layer(file) == 1 else file.flush()


def _layer(file: object) -> int:
    if isinstance(file, io.TextIOBase):
        return 0
    return 2 if type(file).__module__ == "_io" else 1


def _stderr_is_writable() -> bool:
    try:
        return bool(select.select([], [2], [], 0)[1])
    except OSError:
        return False
