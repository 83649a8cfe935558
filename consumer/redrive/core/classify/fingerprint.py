"""Groups errors whose texts differ only in ids and numbers."""

import re
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from redrive.core.util.text import DIGITS_TO_ZERO

# Matches a word that contains a digit, or a hexadecimal string that is long enough to be a hash.
_VARIABLE = re.compile(r"\b(?=[\w.:-]{0,80}?\d)\w+(?:[.:-]\w+)*|\b[0-9a-f]{16,}\b")


class Cause(NamedTuple):
    """A group of similar errors: their common `pattern`, and a short hash of it as the `id`."""

    id: str
    pattern: str


def cause_of(error_type: str, message: str) -> Cause:
    """Return an error's cause, which is its type and first line with ids and numbers replaced by `*`."""
    line = message.partition("\n")[0][:300]
    # All digits match alike, so lines that differ only in their digits can share an entry of the cache.
    zeroed = line.encode("utf-8", "surrogatepass").translate(DIGITS_TO_ZERO)
    return _cause_of_zeroed(error_type, zeroed) or _cause(error_type, _VARIABLE.sub("*", line))


def ignores_digits(message: str) -> bool:
    """Return whether the cause stays the same if the message's digits are replaced by others."""
    return not re.search("[0-9]", cause_of("", message).pattern)


@lru_cache(maxsize=4096)
def _cause_of_zeroed(error_type: str, line: bytes) -> Cause | None:
    """Return `None` if a digit is left in the pattern, as can happen in a very long word."""
    text = _VARIABLE.sub("*", line.decode("utf-8", "surrogatepass"))
    return None if "0" in text else _cause(error_type, text)


@lru_cache(maxsize=1024)
def _cause(error_type: str, text: str) -> Cause:
    pattern = f"{error_type}: {text}" if text else error_type
    return Cause(blake2b(pattern.encode(errors="replace"), digest_size=4).hexdigest(), pattern)
