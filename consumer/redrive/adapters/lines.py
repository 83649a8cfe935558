"""Reads lines of UTF-8 text from a file or standard input. The input may be gzipped."""

import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from redrive.core.model.errors import ConfigError

_GZIP_MAGIC = b"\x1f\x8b"
_MAX_LINE_BYTES = 100 << 20  # By default, a broker accepts no request that is larger.
_MAX_BLANK_BYTES = 1 << 20


class _LimitExceeded(Exception):
    """The input is beyond a limit. The text names the limit and the cure."""


def name_of(path: Path | None) -> str:
    """Return the name of the input for error messages. None means standard input."""
    return str(path or "standard input")


def read_lines(path: Path | None) -> Iterator[tuple[int, str]]:
    """Yield the line number and text of each non-blank line, without its line ending.

    Reads standard input if `path` is None. Raises ConfigError if the input cannot be read or decoded,
    or if a line or a run of blank lines is too long.
    """
    number = blank = 0
    try:
        with ExitStack() as stack:
            data: Any = stack.enter_context(path.open("rb")) if path else sys.stdin.buffer
            if data.peek(2).startswith(_GZIP_MAGIC):
                data = gzip.GzipFile(fileobj=data)
            while line := data.readline(_MAX_LINE_BYTES + len(b"\r\n")):
                number += 1
                content = line.removesuffix(b"\n").removesuffix(b"\r")
                if len(content) > _MAX_LINE_BYTES:
                    raise _LimitExceeded("is longer than the limit of 100 MiB. Write one record a line.")
                # Files that were joined with `cat` have a byte-order mark at the start of later lines too.
                if (text := content.decode("utf-8-sig")).strip():
                    blank = 0
                    yield number, text
                elif (blank := blank + len(line)) > _MAX_BLANK_BYTES:
                    raise _LimitExceeded("ends more than 1 MiB of blank lines. Is this the right file?")
    except _LimitExceeded as error:
        raise ConfigError(f"{name_of(path)}: line {number}: {error}") from None
    except UnicodeError:
        raise ConfigError(f"{name_of(path)}: line {number}: is not UTF-8. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{name_of(path)}: cannot be read: {cause}. Check the path and the file.") from None
