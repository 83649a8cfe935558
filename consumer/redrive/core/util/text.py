"""Makes text from users safe to store and to display."""

import re
from collections.abc import Callable
from urllib.parse import quote

_SAFE_IN_HEADER = bytes(byte for byte in range(0x21, 0x7F) if byte not in b'"%')

# This matches control characters, lone surrogates, and the Unicode marks that reorder or break a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]{0,200}:)[^/\s]{1,500}@")

Mask = Callable[[str], str]
"""A function that hides secret values in a text."""

DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")


def unmasked(text: str) -> str:
    """The `Mask` that hides nothing."""
    return text


def printable(text: str, *, keep: str = "") -> str:
    """Escape every character that could control a terminal, except those in `keep`."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def redacted(text: str) -> str:
    """Replace the password in each URL with `***`."""
    return _URL_PASSWORD.sub(r"\1***@", text) if "://" in text else text


def clipped(text: str, limit: int) -> str:
    """Shorten `text` to at most `limit` bytes of UTF-8 by cutting off its end."""
    if len(text) <= limit and text.isascii():
        return text
    data = text[: limit + 1].encode(errors="replace")
    return text if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "…"


def excerpt(text: str, limit: int) -> str:
    """Return the printable start of `text`, of at most `limit` bytes and with passwords masked."""
    if len(text) <= limit and text.isascii() and text.isprintable() and "://" not in text:
        return text
    # Redact before the final cut. A URL that is cut in half would not be recognised, and would expose part of
    # its password.
    return clipped(printable(redacted(text[: 2 * limit]), keep="\n\t"), limit)


def clipped_middle(text: str, limit: int) -> str:
    """Shorten `text` to at most `limit` bytes of UTF-8 by cutting out its middle.

    Most of the kept text comes from the end, because a stack trace ends with its cause.
    """
    data = text.encode(errors="replace")
    if len(data) <= limit:
        return text
    head = limit // 4
    return data[:head].decode(errors="ignore") + "\n…\n" + data[head + 5 - limit :].decode(errors="ignore")


def quote_header(data: bytes) -> str:
    """Percent-encode an HTTP header's value as CloudEvents does: spaces, `"`, `%`, controls and non-ASCII."""
    return quote(data, safe=_SAFE_IN_HEADER)


def format_count(number: int, noun: str, plural: str = "") -> str:
    """Return a number with its noun, such as "1 record" or "2,000 records"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
