"""Every setting of a service."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr, ValidationError, model_validator

from redrive.config import overrides
from redrive.config.client import Kafka, KafkaSettings
from redrive.config.dlq import DlqSettings
from redrive.config.document import interpolate, read_document
from redrive.config.handlers import HandlerSettings, SharedSettings
from redrive.config.idempotency import IdempotencySettings
from redrive.config.section import InvalidSetting, Section, config_error, validation_error
from redrive.config.values import Code, Count, Duration, GroupName, Listen, Several, Size, TopicName
from redrive.core.model.errors import ConfigError
from redrive.core.model.plan import Names, Ordering, ledger_of


class BufferSettings(Section):
    records: Count = 100_000
    bytes: Size = 64 << 20
    scratch: Size = 2 << 30


class Config(SharedSettings):
    """A service's settings: `Config.load(path)`, or the file's keys as keyword arguments."""

    group: GroupName
    topics: Annotated[Several[TopicName], Field(min_length=1)]
    handler: HandlerSettings | None = None
    handlers: dict[TopicName, HandlerSettings] = Field(default_factory=dict)
    lifespan: Code | None = None
    kafka: Kafka = KafkaSettings({})
    schema_registry: dict[str, Any] | None = Field(default=None, repr=False)
    ordering: Ordering = Ordering.KEY
    buffer: BufferSettings = BufferSettings()
    shutdown_timeout: Duration = 25
    create_topics: bool = True
    listen: Listen | None = None
    retry_topic_prefix: TopicName | None = None
    dlq_topic_suffix: TopicName = "dlq"
    dlq: DlqSettings = DlqSettings()
    idempotency: IdempotencySettings | None = None

    _path: Path | None = PrivateAttr(None)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise validation_error(error, {}, "") from None

    # Pydantic would otherwise route `model_validate` through `__init__`, which does not know the file.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Config":
        """Read a YAML file. `REDRIVE_*` variables beat what it says."""
        return assemble(Path(path))

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        self.check_ladder(self.dlq.retention)
        names = names_of(self)
        for stage, count in Counter([*names.stages, "dlq-replay"]).items():
            if count > 1:
                raise InvalidSetting(
                    "retry_levels", f'the name "{stage}" is taken. Give each level its own topic_suffix.'
                )
        own = [topic for level in range(1, len(names.stages)) for topic in names.topics(level)] + names.dlqs()
        for topic, count in Counter([*own, *map(ledger_of, names.dlqs())]).items():
            if topic in self.topics:
                cure = "Remove it: failures would circle for ever."
                raise InvalidSetting("topics", f'"{topic}" is one of this service\'s own topics. {cure}')
            if count > 1:
                raise InvalidSetting("retry_levels", f'"{topic}" would serve twice. Change a suffix.')
            if len(topic) > 249:
                raise InvalidSetting(
                    "topics", f'"{topic}" is too long. Set retry_topic_prefix and dlq.topic.'
                )
        return self

    @model_validator(mode="after")
    def _handlers_coherent(self) -> Self:
        if self.handler and self.handlers:
            raise InvalidSetting("handler", "is given beside handlers. Keep one of the two.")
        handlers = handlers_of(self)
        for name, count in Counter(
            [*handlers, *(alias for h in handlers.values() for alias in h.aliases)]
        ).items():
            if count > 1:
                raise InvalidSetting(
                    "handlers", f'"{name}" is the name or alias of two handlers. Keep it for one.'
                )
        for name, own in _declared(self).items():
            self._check_handler(own, handlers[name], key_of(self, name))
        return self

    def _check_handler(self, own: HandlerSettings, merged: HandlerSettings, key: str) -> None:
        own.check_levels(names_of(self).suffixes, key)
        # The service's max_retries is no mistake on a handler's shorter ladder.
        merged.model_copy(update={"max_retries": own.max_retries}).check_ladder(self.dlq.retention, f"{key}.")
        if merged.batch and merged.url:
            raise InvalidSetting(
                f"{key}.batch", "is not for a url, which gets one message a request. Write batch: null."
            )
        rules = (*merged.when, *self.dlq.always_save, *self.dlq.never_save)
        selectors = [selector for match in rules for selector, _ in match.globs]
        for selector in (*selectors, *([self.idempotency.key] if self.idempotency else ())):
            if selector.part == "value" and merged.format in ("text", "bytes"):
                raise InvalidSetting(
                    "format", f"{merged.format} has no fields for {selector}. Select a header or the key."
                )


def assemble(
    path: Path | None, flags: Sequence[overrides.Override] = (), defaults: dict[str, Any] | None = None
) -> Config:
    """Flags beat variables, which beat the file."""
    document = (defaults or {}) | (read_document(path) if path else {})
    variables = overrides.from_environment(os.environ, Config.keys())
    changes = [*variables, *flags]
    # What is overridden need not be resolvable, and what overrides it is taken as it is.
    overrides.make_way(document, changes)
    document = interpolate(document, path or Path())
    overrides.apply(document, variables)
    overrides.apply(document, flags)
    try:
        config = Config.model_validate(document)
    except ValidationError as error:
        sources = {".".join(change.path): change.source for change in changes}
        raise validation_error(error, sources, str(path or "")) from None
    config._path = path
    return config


def names_of(config: Config) -> Names:
    return Names(
        config.group,
        sources=tuple(dict.fromkeys(config.topics)),
        suffixes=tuple(level.suffix(number) for number, level in enumerate(config.retry_levels, 1)),
        retry_prefix=config.retry_topic_prefix,
        dlq_suffix=config.dlq_topic_suffix,
        dlq_topic=config.dlq.topic,
    )


def handlers_of(config: Config) -> dict[str, HandlerSettings]:
    """Each with the service's settings filled in."""
    return {name: settings.over(config) for name, settings in _declared(config).items()}


def _declared(config: Config) -> dict[str, HandlerSettings]:
    return {"default": config.handler} if config.handler else config.handlers


def key_of(config: Config, handler: str) -> str:
    return f"handlers.{handler}" if config.handlers else "handler"


def path_in(config: Config, path: str) -> Path:
    """A path is relative to the config's file."""
    return (config._path.parent if config._path else Path()) / path


def setting_error(config: Config, key: str, text: str) -> ConfigError:
    """A mistake that shows only when the setting is used."""
    return config_error(str(config._path or ""), key, text)
