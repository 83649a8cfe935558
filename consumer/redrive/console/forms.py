"""From a page's fields to the command line's filters, and to the command that does the same."""

import shlex
from collections.abc import Mapping
from typing import Any, cast

from redrive.config.section import config_error
from redrive.ops.dlq.selection import Filters

# Not `filter`: a page must never name code to run.
FILTERS = ["cause", "handler", "category", "reason", "status", "error", "where", "since", "until"]


def filter_fields(fields: Mapping[str, Any]) -> dict[str, str]:
    return {name: text for name in FILTERS if (text := str(fields.get(name, "")).strip())}


def filters(fields: Mapping[str, str], ids: list[str] | None = None) -> Filters:
    chosen: dict[str, Any] = {**fields, "ids": ids}
    if "where" in fields:
        selector, equals, glob = fields["where"].partition("=")
        if not equals:
            raise config_error("", "where", "has no glob. Write it like key=a* or value.vendor.id=7.")
        chosen["where"] = {selector.strip(): glob}
    return cast(Filters, chosen)


def command(words: str, fields: Mapping[str, str], *rest: str) -> str:
    flags = [part for name, text in fields.items() for part in (f"--{name}", text)]
    return shlex.join(["redrive", *words.split(), *flags, *rest])
