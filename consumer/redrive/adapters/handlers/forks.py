"""Ends a child that a handler has forked, when the child leaves the handler.

Such a child holds a copy of the engine and the parent's sockets. It must not go on as a second service.
"""

import os
import sys
import threading
import traceback
from contextlib import suppress

forked: list[int] = []
"""Empty in a service. In a child that one of its threads has forked, it holds that thread's id."""


def exit_if_forked(error: BaseException | None = None, *, failed: bool = False) -> None:
    """In a forked child, exit as Python would after `error`. In the service, do nothing.

    Without an error, the exit code is 1 if `failed` is true, and otherwise 0.
    """
    if threading.get_ident() not in forked:
        return
    code = int(failed or error is not None)
    try:
        if isinstance(error, SystemExit):
            code = error.code if isinstance(error.code, int) else int(error.code is not None)
        elif error is not None:
            traceback.print_exception(error)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
    finally:
        os._exit(code)


def _after_fork() -> None:
    if threading.current_thread().name.startswith("redrive-"):
        forked.append(threading.get_ident())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
