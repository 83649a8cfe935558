"""Reads lines of text from a file or standard input. The input may be gzipped, and UTF-8, -16 or -32."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from redrive.core.model.errors import ConfigError

_GZIP_MAGIC = b"\x1f\x8b"


def name_of(path: Path | None) -> str:
    """Return the name of the input for error messages. None means standard input."""
    return str(path or "standard input")


def read_lines(path: Path | None) -> Iterator[tuple[int, str]]:
    """Yield the line number and text of each non-blank line, without its line ending.

    Reads standard input if `path` is None. Raises ConfigError if the input cannot be read or decoded.
    """
    number = 0
    try:
        with ExitStack() as stack:
            data: Any = stack.enter_context(path.open("rb")) if path else sys.stdin.buffer
            if data.peek(2).startswith(_GZIP_MAGIC):
                data = gzip.GzipFile(fileobj=data)
            # A pipe may have delivered fewer than the four bytes that detect_encoding examines.
            encoding = json.detect_encoding(data.peek(4).ljust(4))
            text = io.TextIOWrapper(data, encoding, errors="surrogateescape")
            for number, line in enumerate(text, 1):
                line.encode()  # This raises for undecodable bytes, so the error can name their line.
                # Files that were joined with `cat` have a byte-order mark at the start of later lines too.
                if (content := line.removeprefix("\ufeff")).strip():
                    yield number, content.removesuffix("\n")
    except UnicodeError:
        raise ConfigError(f"{name_of(path)}: line {number}: is not UTF-8. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{name_of(path)}: cannot be read: {cause}. Check the path and the file.") from None
