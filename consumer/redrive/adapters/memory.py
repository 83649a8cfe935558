"""Gives freed memory back to the system."""

import ctypes
from functools import cache
from typing import Any


def release_memory() -> None:
    """glibc keeps what each of the client's threads has freed, so a burst's memory would stay taken."""
    if trim := _trim():
        trim(0)


@cache
def _trim() -> Any:
    return getattr(ctypes.CDLL(None), "malloc_trim", None)
