"""Ends a child that a handler has forked, when the child leaves the handler.

Such a child holds a copy of the engine and the parent's sockets. It must not go on as a second service.
"""

import logging
import os
import sys
import threading
import traceback
from contextlib import suppress
from io import BufferedWriter
from typing import Any

from redrive.adapters.log import current_call

forked: list[int] = []
"""Empty in a service. In a child that one of its threads has forked, it holds that thread's id."""

# Freeing one of these streams would flush it, so a child keeps them until it exits.
_inherited_streams: list[Any] = []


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
    # A call may also run on a thread of the application, which has its own name.
    if threading.current_thread().name.startswith("redrive-") or current_call.get(None) is not None:
        forked.append(threading.get_ident())
        handlers = logging.getLogger().handlers + logging.getLogger("redrive").handlers
        for owner, name in (sys, "stdout"), (sys, "stderr"), *((each, "stream") for each in handlers):
            _reopen(owner, name)


def _reopen(owner: object, name: str) -> None:
    """Replace the stream in an attribute with a new one for the same file.

    If another thread was writing at the moment of the fork, the child inherits the stream's lock as held, and
    its first write or flush would wait for ever. The old stream's buffered bytes are the parent's to write.
    """
    with suppress(AttributeError, OSError, ValueError):  # The stream may be absent, closed or not a file.
        if type((old := getattr(owner, name)).buffer) is BufferedWriter:
            _inherited_streams.append(old)
            file = os.fdopen(old.fileno(), "w", 1, old.encoding, old.errors, closefd=False)
            setattr(owner, name, file)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
