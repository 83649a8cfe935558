"""Groups errors whose texts differ only in ids and numbers."""

import re
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

# A word with a digit in it, or a run of hex long enough to be a hash.
_VARIABLE = re.compile(r"\b(?=[\w.:-]{0,80}?\d)\w+(?:[.:-]\w+)*|\b[0-9a-f]{16,}\b")


class Cause(NamedTuple):
    id: str
    pattern: str


@lru_cache(maxsize=4096)
def cause_of(error_type: str, message: str) -> Cause:
    text = _VARIABLE.sub("*", message.partition("\n")[0][:300])
    pattern = f"{error_type}: {text}" if text else error_type
    return Cause(blake2b(pattern.encode(errors="replace"), digest_size=4).hexdigest(), pattern)
