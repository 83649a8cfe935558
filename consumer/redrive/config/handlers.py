"""The settings that say what a handler is and how it is run."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from redrive.config.retries import RetrySettings
from redrive.config.section import InvalidSetting, Section
from redrive.config.values import (
    Code,
    Count,
    Duration,
    ErrorClass,
    Matches,
    Period,
    Rate,
    Several,
    TopicName,
    code,
)


class ErrorSettings(Section):
    transient: Several[ErrorClass] = Field(default_factory=list)
    business: Several[ErrorClass] = Field(default_factory=list)
    poison: Several[ErrorClass] = Field(default_factory=list)
    default: Literal["transient", "business", "poison"] = "transient"
    classify: Code | None = None
    details: bool = True


class BatchSettings(Section):
    size: Count = 500
    wait: Duration = 0.05


class SharedSettings(RetrySettings):
    """What a service sets for all its handlers, and each of them may override."""

    format: Literal["json", "avro", "protobuf", "text", "bytes"] = "json"
    schema_file: Annotated[str | None, BeforeValidator(lambda path: path and str(path))] = Field(
        default=None, alias="schema"
    )
    concurrency: Annotated[Count, Field(le=100_000)] = 16
    rate_limit: Rate | None = None
    batch: BatchSettings | None = None
    timeout: Period = 300
    errors: ErrorSettings = ErrorSettings()


class Target(Section):
    """Where messages go: a function, a URL or a file."""

    call: Code | None = None
    url: str | None = Field(default=None, repr=False)
    file: Path | None = None
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    timeout: Period = 300
    fallback: "Target | None" = None

    def chain(self) -> Iterator["Target"]:
        yield self
        if self.fallback:
            yield from self.fallback.chain()

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        return {"call": code(data)} if isinstance(data, str) or callable(data) else data

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.call, self.url, self.file)) != 1:
            raise ValueError("needs exactly one of call, url and file. Write it like call: app.main:handle.")
        if self.url is not None and not _is_http(self.url):
            raise InvalidSetting("url", "is not an HTTP URL. Write it like http://HOST:PORT/PATH.")
        if self.headers and not self.url:
            raise InvalidSetting("headers", "are sent only to a url. Remove them.")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.isprintable():
                raise InvalidSetting(
                    f"headers.{name}", "is not an HTTP header. Keep its name and value on one line."
                )
        return self


class HandlerSettings(Target, SharedSettings):
    when: Matches = ()
    aliases: Several[TopicName] = Field(default_factory=list)

    def over(self, service: SharedSettings) -> Self:
        """With the service's settings wherever the handler has none."""
        inherited = {
            name: getattr(service, name)
            for name in service.model_fields_set & set(SharedSettings.model_fields)
        }
        own = {
            name: _over(getattr(self, name), getattr(service, name, None)) for name in self.model_fields_set
        }
        if "retry_levels" in own:
            own["retry_levels"] = list(map(_over, self.retry_levels, service.retry_levels))
        return self.model_copy(update=inherited | own)

    def check_levels(self, suffixes: tuple[str, ...], key: str) -> None:
        if "retry_levels" not in self.model_fields_set:
            return
        cure = "The levels' topics are the service's: change the top-level retry_levels."
        if len(self.retry_levels) > len(suffixes):
            raise InvalidSetting(
                f"{key}.retry_levels", f"has more levels than the service's {len(suffixes)}. {cure}"
            )
        for index, level in enumerate(self.retry_levels):
            if level.topic_suffix not in (None, suffixes[index]):
                raise InvalidSetting(f"{key}.retry_levels[{index}].topic_suffix", f"cannot differ. {cure}")


def _over(own: Any, base: Any) -> Any:
    if not (isinstance(own, Section) and isinstance(base, Section)):
        return own
    return base.model_copy(update={name: getattr(own, name) for name in own.model_fields_set})


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
