"""Defines the flags that describe a service and its logging, and the decorator that every command uses."""

import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from redrive.cli.output import print_stderr, progress
from redrive.core.model.errors import ConfigError, RedriveError

if TYPE_CHECKING:
    from redrive.config.model import Config
    from redrive.config.references import Unresolved
    from redrive.console.commands import Flags
    from redrive.ops.base.context import OpsContext

DEFAULT_FILE = Path("redrive.yaml")

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")]


@dataclasses.dataclass(frozen=True)
class Common:
    """The flags that name a service's config file and override its settings."""

    file: Annotated[
        Path | None,
        typer.Option(
            "-c",
            "--config",
            envvar="REDRIVE_CONFIG",
            metavar="FILE",
            help="The config file. [default: redrive.yaml]",
        ),
    ] = None
    address: Annotated[
        str | None, typer.Option("-b", "--bootstrap-servers", metavar="HOST:PORT", help="Kafka's address.")
    ] = None
    topics: Annotated[
        list[str] | None,
        typer.Option(
            "-t", "--topic", metavar="TOPIC", help="A topic that the service consumes. May be repeated."
        ),
    ] = None
    group: Annotated[
        str | None, typer.Option("-g", "--group", metavar="GROUP", help="The service's consumer group.")
    ] = None
    properties: Annotated[
        list[str] | None,
        typer.Option(
            "-X", metavar="KEY=VALUE", help="A Kafka client (librdkafka) property. May be repeated."
        ),
    ] = None

    @property
    def path(self) -> Path | None:
        """The config file to read, or `None` if there is none."""
        return self.file or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)

    def config(
        self, handler: str | None = None, unresolved: "list[Unresolved] | None" = None, **defaults: Any
    ) -> "Config":
        """Load the config file if there is one, and apply the environment and these flags.

        `handler` replaces the configured handler. `defaults` fills in settings that are given nowhere else.
        `unresolved` is as in `build_config`.
        """
        from redrive.config.model import build_config
        from redrive.config.overrides import Override

        flags = [
            *(Override("-X", ("kafka", key), value) for key, value in parse_pairs("-X", self.properties)),
            Override("-b", ("kafka", "bootstrap.servers"), self.address),
            Override("-t", ("topics",), self.topics and ",".join(self.topics)),
            Override("-g", ("group",), self.group),
            Override("HANDLER", ("handler",), handler),
        ]
        try:
            return build_config(
                self.path, [flag for flag in flags if flag.value is not None], defaults, unresolved
            )
        except ConfigError as error:
            if self.path is None and "is required" in str(error):
                raise ConfigError(
                    f"{error}\nThere is no {DEFAULT_FILE} here. -c FILE names a config."
                ) from None
            raise

    def context(self) -> "OpsContext":
        """Create the context of an operator command for these flags. The caller closes it."""
        from redrive.ops.base.context import OpsContext

        return OpsContext(self.config(), progress=progress)

    def flags(self, config: "Config") -> "Flags":
        """Return the flags that name the same service in another shell. `config` is what these flags load."""
        from redrive.config.overrides import from_environment

        # Another shell may lack this one's variables, and must not reach a different service for that reason.
        variables = {each.path for each in from_environment(os.environ, ["kafka", "topics", "group"])}
        flags = [("-c", str(self.path.absolute()))] if self.path else []
        if self.address or ("kafka", "bootstrap.servers") in variables:
            flags.append(("-b", self.address or config.kafka.address))
        if self.topics or ("topics",) in variables:
            flags += [("-t", topic) for topic in config.topics]
        if self.group or ("group",) in variables:
            flags.append(("-g", config.group))
        return [*flags, *(("-X", each) for each in self.properties or ())]

    def embedded_flags(self, config: "Config", address: str) -> "Flags":
        """Return the flags that name the same service on the embedded broker at `address`."""
        # The config's security settings are meant for a real cluster, so the flags must override them.
        secured = "security.protocol" in config.kafka.shared | config.kafka.consumer | config.kafka.producer
        properties = ["security.protocol=plaintext"] if secured else []
        return Common(self.file, address, list(config.topics), config.group, properties).flags(config)


@dataclasses.dataclass(frozen=True)
class RevealOptions(Common):
    """The flags of a command that shows or searches the contents of records."""

    reveal: Annotated[
        bool, typer.Option("--reveal", help="Show and search the data that the `redact` setting masks.")
    ] = False

    def context(self) -> "OpsContext":
        from redrive.ops.base.context import OpsContext

        return OpsContext(self.config(), progress=progress, reveal=self.reveal)


def parse_pairs(flag: str, given: list[str] | None, form: str = "NAME=VALUE") -> list[tuple[str, str]]:
    """Split the `NAME=VALUE` arguments of a repeated flag. Raises `ConfigError` if one is malformed."""
    found = [text.partition("=") for text in given or ()]
    if not all(name and equals for name, equals, _ in found):
        raise ConfigError(f"{flag}: has no name, or no value. Write {flag} {form}.")
    return [(name, value) for name, _, value in found]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Adapt a function for use as a Typer command.

    Each dataclass parameter is expanded into one flag per field, and rebuilt for the call. A `ConfigError`
    is printed and gives exit code 2. Any other `RedriveError` is printed and gives exit code 1.
    """
    own = list(inspect.signature(function).parameters.values())
    groups: dict[str, Any] = {
        each.name: each.annotation for each in own if dataclasses.is_dataclass(each.annotation)
    }
    group_parameters = {
        name: list(inspect.signature(group).parameters.values()) for name, group in groups.items()
    }

    @functools.wraps(function)
    def run(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(*(arguments.pop(each.name) for each in group_parameters[name]))
        try:
            function(**arguments)
        except RedriveError as error:
            progress.end()
            print_stderr(str(error))
            raise typer.Exit(2 if isinstance(error, ConfigError) else 1) from None

    flat = [each for each in own if each.name not in groups]
    flat += [each for group in reversed(group_parameters.values()) for each in group]
    flat = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in flat]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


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

    log_level: Annotated[
        Level, typer.Option(envvar="REDRIVE_LOG_LEVEL", case_sensitive=False, help="The lowest level to log.")
    ] = Level.INFO
    log_format: Annotated[
        Format | None,
        typer.Option(
            envvar="REDRIVE_LOG_FORMAT",
            case_sensitive=False,
            help="The format of log lines. [default: text on a terminal, otherwise json]",
        ),
    ] = None

    def start(self) -> None:
        """Configure the root logger from these flags, replacing its existing handlers."""
        from redrive.adapters.log_output import start_logging

        readable = self.log_format is Format.TEXT or (self.log_format is None and sys.stderr.isatty())
        start_logging(self.log_level.upper(), readable=readable)
