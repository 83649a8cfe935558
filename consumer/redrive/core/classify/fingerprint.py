"""Groups errors whose texts differ only in ids and numbers."""

import re
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

# Matches a word that contains a digit, or a hexadecimal string that is long enough to be a hash.
_VARIABLE = re.compile(r"\b(?=[\w.:-]{0,80}?\d)\w+(?:[.:-]\w+)*|\b[0-9a-f]{16,}\b")


class Cause(NamedTuple):
    """A group of similar errors: their common `pattern`, and a short hash of it as the `id`."""

    id: str
    pattern: str


@lru_cache(maxsize=4096)
def cause_of(error_type: str, message: str) -> Cause:
    """Return an error's cause, which is its type and first line with ids and numbers replaced by `*`."""
    text = _VARIABLE.sub("*", message.partition("\n")[0][:300])
    pattern = f"{error_type}: {text}" if text else error_type
    return Cause(blake2b(pattern.encode(errors="replace"), digest_size=4).hexdigest(), pattern)
