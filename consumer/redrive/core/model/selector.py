"""Selects a part of a message, such as `header.type`, and matches it against glob patterns."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from redrive.core.model.record import Record, last_header

Decode = Callable[[Record], Any]


@dataclass(frozen=True)
class Selector:
    """Names one part of a message: `key`, `topic`, `header.NAME` or `value.DOTTED.PATH`."""

    part: str
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> "Selector":
        """Parse a selector's text, and raise `ValueError` if it is invalid."""
        part, dot, name = text.partition(".")
        if not ((part in ("key", "topic") and not dot) or (part in ("header", "value") and name)):
            raise ValueError(
                f'"{text}" is not a selector. Write key, topic, header.NAME or value.DOTTED.PATH.'
            )
        return cls(part, name)

    def select(self, record: Record, topic: str, decode: Decode) -> str | None:
        """Return the selected part as text, or `None` if it is missing or null.

        `topic` is the record's origin topic. `decode` is called only for a `value` selector.
        """
        if self.part == "topic":
            return topic
        if self.part == "value":
            return as_text(follow(decode(record), self.name))
        return as_text(record.key if self.part == "key" else last_header(record.headers, self.name))

    def __str__(self) -> str:
        return f"{self.part}.{self.name}" if self.name else self.part


@dataclass(frozen=True)
class Match:
    """A condition on a message. It holds if the text of every selector matches one of its globs."""

    globs: tuple[tuple[Selector, tuple[str, ...]], ...]

    def holds(self, record: Record, topic: str, decode: Decode) -> bool:
        """Return whether the record meets the condition. Selectors that need the payload are checked last.

        Raises:
            DeserializationError: The answer depends on a payload that cannot be decoded.
        """
        for selector, globs in sorted(self.globs, key=lambda entry: entry[0].part == "value"):
            text = selector.select(record, topic, decode)
            if text is None or not any(fnmatchcase(text, glob) for glob in globs):
                return False
        return True


def follow(value: Any, path: str) -> Any:
    """Return the value at a dotted path of keys and list indexes, or `None` if the path does not exist."""
    for step in path.split("."):
        if isinstance(value, Mapping):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and len(step) <= 19 and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def as_text(value: Any) -> str | None:
    """Convert a selected value to text. Booleans, dicts and lists become JSON, and `None` stays `None`."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes):
        # With surrogateescape, different bytes always give different text.
        return value.decode(errors="surrogateescape")
    if isinstance(value, bool | dict | list):
        return json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)
    return str(value)
