"""Sets up logging to stderr, as JSON lines or, on a terminal, as plain text."""

import json
import logging
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any

import typer

from redrive.core.util.text import printable, redacted


class Level(StrEnum):
    """The values of `--log-level`."""

    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class Format(StrEnum):
    """The values of `--log-format`."""

    JSON = "json"
    TEXT = "text"


@dataclass(frozen=True)
class LogOptions:
    """The logging flags of long-running commands."""

    log_level: Annotated[Level, typer.Option(envvar="REDRIVE_LOG_LEVEL", case_sensitive=False)] = Level.INFO
    log_format: Annotated[
        Format | None,
        typer.Option(envvar="REDRIVE_LOG_FORMAT", case_sensitive=False, help="[default: text on a terminal]"),
    ] = None

    def start(self) -> None:
        """Configure the root logger from these flags, replacing its existing handlers."""
        readable = self.log_format is Format.TEXT or (self.log_format is None and sys.stderr.isatty())
        handler = logging.StreamHandler()
        handler.setFormatter(_Text() if readable else _Json())
        logging.basicConfig(level=self.log_level.upper(), handlers=[handler], force=True)


class _Json(logging.Formatter):
    """Formats a log record as one JSON object, with passwords in URLs masked."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redacted(record.getMessage()),
            **_fields(record),
        }
        if record.exc_info:
            line["exception"] = redacted(self.formatException(record.exc_info))
        return json.dumps(line, default=str)


class _Text(logging.Formatter):
    """Formats a log record as readable text, with passwords in URLs masked."""

    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f"  {name}={value}" for name, value in _fields(record).items())
        time = self.formatTime(record, "%H:%M:%S")
        line = f"{time} {record.levelname.lower():<7} {record.getMessage()}{fields}"
        trace = f"\n{self.formatException(record.exc_info)}" if record.exc_info else ""
        return redacted(printable(line) + printable(trace, keep="\n"))


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {name: value for name, value in getattr(record, "fields", {}).items() if value not in (None, "")}
