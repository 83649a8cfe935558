"""Returns freed memory to the operating system."""

import ctypes
from functools import cache
from typing import Any


def release_memory() -> None:
    """Ask glibc to return freed memory to the operating system. Does nothing with other C libraries.

    glibc keeps the memory that each Kafka client thread frees, so usage would stay high after a burst.
    """
    if trim := _malloc_trim():
        trim(0)


@cache
def _malloc_trim() -> Any:
    return getattr(ctypes.CDLL(None), "malloc_trim", None)
