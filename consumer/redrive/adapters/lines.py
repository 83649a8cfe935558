"""Reads lines of text from a file or standard input, however they were saved."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from redrive.config.document import encoding_of
from redrive.core.model.errors import ConfigError

_GZIP = b"\x1f\x8b"


def name_of(path: Path | None) -> str:
    return str(path or "standard input")


def read_lines(path: Path | None) -> Iterator[tuple[int, str]]:
    """The numbered lines that are not blank, without their line ends."""
    number = 0
    try:
        with ExitStack() as stack:
            data: Any = stack.enter_context(path.open("rb")) if path else sys.stdin.buffer
            if data.peek(2).startswith(_GZIP):
                data = gzip.GzipFile(fileobj=data)
            text = io.TextIOWrapper(data, encoding_of(data.peek(4)), errors="surrogateescape")
            for number, line in enumerate(text, 1):
                line.encode()  # finds the bytes that were not text, on the line where they are
                if line.strip():
                    yield number, line.removeprefix("\ufeff").removesuffix("\n")
    except UnicodeError:
        raise ConfigError(f"{name_of(path)}: line {number}: is not UTF-8. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{name_of(path)}: cannot be read: {cause}. Check the path and the file.") from None
