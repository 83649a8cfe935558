"""Converts form fields to filters, and to the equivalent command line."""

import shlex
from collections.abc import Mapping
from typing import Any, cast

from redrive.config.section import config_error
from redrive.ops.dlq.selection import Filters

# `filter` is left out on purpose, because a web request must never name code to run.
FILTERS = ["cause", "handler", "category", "reason", "status", "error", "where", "since", "until"]


def filter_fields(fields: Mapping[str, Any]) -> dict[str, str]:
    """Return the non-empty filter fields of a form or a query string."""
    return {name: text for name in FILTERS if (text := str(fields.get(name, "")).strip())}


def filters(fields: Mapping[str, str], ids: list[str] | None = None) -> Filters:
    """Convert filter fields and ids to the keyword filters of `DeadLetters`."""
    chosen: dict[str, Any] = {**fields, "ids": ids}
    if "where" in fields:
        selector, equals, glob = fields["where"].partition("=")
        if not equals:
            raise config_error("", "where", "has no glob. Write it like key=a* or value.vendor.id=7.")
        chosen["where"] = {selector.strip(): glob}
    return cast(Filters, chosen)


def command(words: str, fields: Mapping[str, str], *rest: str) -> str:
    """Return the shell command that runs the subcommand `words` with these fields as flags."""
    flags = [part for name, text in fields.items() for part in (f"--{name}", text)]
    return shlex.join(["redrive", *words.split(), *flags, *rest])
