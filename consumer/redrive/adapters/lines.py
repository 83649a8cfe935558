"""Reads lines of text from a file or standard input. The input may be gzipped, and UTF-8, -16 or -32."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from redrive.core.model.errors import ConfigError

_GZIP_MAGIC = b"\x1f\x8b"
_MAX_LINE_BYTES = 100 << 20  # By default, a broker accepts no request that is larger.
_MAX_BLANK_CHARACTERS = 1 << 20
_PIECE_CHARACTERS = 1 << 20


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
            # A pipe may have delivered fewer than the four bytes that detect_encoding examines.
            encoding = json.detect_encoding(data.peek(4).ljust(4))
            text = io.TextIOWrapper(data, encoding, errors="surrogateescape")
            for number in count(1):
                if not (line := _read_line(text)):
                    return
                # Files that were joined with `cat` have a byte-order mark at the start of later lines too.
                if (content := line.removeprefix("\ufeff")).strip():
                    blank = 0
                    yield number, content.removesuffix("\n")
                elif (blank := blank + len(line)) > _MAX_BLANK_CHARACTERS:
                    raise _LimitExceeded("ends more than 1 MiB of blank lines. Is this the right file?")
    except _LimitExceeded as error:
        raise ConfigError(f"{name_of(path)}: line {number}: {error}") from None
    except UnicodeError:
        raise ConfigError(f"{name_of(path)}: line {number}: is not UTF-8. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{name_of(path)}: cannot be read: {cause}. Check the path and the file.") from None


def _read_line(text: TextIO) -> str:
    """Read a line piece by piece, so that an endless one is refused early. Returns "" at the input's end."""
    line = bytearray()
    while piece := text.readline(_PIECE_CHARACTERS):
        line += piece.encode()  # This raises for undecodable bytes, so the error can name their line.
        complete = piece.endswith("\n")
        if len(line) - complete > _MAX_LINE_BYTES:
            raise _LimitExceeded("is longer than the limit of 100 MiB. Write one record a line.")
        if complete:
            break
    return line.decode()
