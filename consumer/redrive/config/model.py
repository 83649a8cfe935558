"""Defines `Config`, which holds every setting of a service, and builds it from its sources."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, ValidationError, model_validator

from redrive.config import overrides
from redrive.config.client import Kafka, KafkaSettings, TopicSettings
from redrive.config.document import read_document
from redrive.config.handlers import HandlerSettings, SharedSettings
from redrive.config.idempotency import IdempotencySettings
from redrive.config.placeholders import validate_with_placeholders
from redrive.config.references import References, Unresolved
from redrive.config.section import InvalidSetting, Section, config_error, suggestion, validation_error
from redrive.config.values import (
    Code,
    Count,
    Duration,
    GroupName,
    ListenAddress,
    Matches,
    OneOrMany,
    PositiveDuration,
    Rate,
    RedactedPart,
    Release,
    Retention,
    Size,
    TopicName,
)
from redrive.core.model.errors import ConfigError
from redrive.core.model.plan import MAIN, Names, OnExhausted, Ordering, ledger_of
from redrive.core.model.selector import TenantSelector
from redrive.core.redaction.parts import Redaction


class BufferSettings(Section):
    """The `buffer:` section, which limits the records held in memory and the size of the scratch file."""

    records: Count = 100_000
    bytes: Size = 64 << 20
    scratch: Size = 2 << 30


class DlqSettings(Section):
    """Says where dead letters go, how long they are kept, and which failures are saved."""

    topic: TopicName | None = None
    retention: Retention = math.inf
    rate_limit: Rate | None = None
    always_save: Matches = ()
    never_save: Matches = ()
    save_if: Code | None = None
    on_exhausted: OnExhausted = OnExhausted.DLQ
    hold_key: bool = False


class Config(SharedSettings):
    """A service's settings.

    Read them from a file with `Config.load(path)`, or pass the file's keys as keyword arguments. Both raise
    ConfigError for invalid settings.
    """

    group: GroupName
    topics: Annotated[OneOrMany[TopicName], Field(min_length=1)]
    handler: HandlerSettings | None = None
    handlers: dict[TopicName, HandlerSettings] = Field(default_factory=dict)
    lifespan: Code | None = None
    middleware: OneOrMany[Code] = Field(default_factory=list)
    on_dead_letter: Code | None = None
    integrations: OneOrMany[Literal["django", "sentry"]] = Field(default_factory=list)
    kafka: Kafka = KafkaSettings({})
    schema_registry: dict[str, Any] | None = Field(default=None, repr=False)
    ordering: Ordering = Ordering.STRICT
    on_new_topic_id: Literal["restart", "wait"] = "restart"
    buffer: BufferSettings = BufferSettings()
    processes: Annotated[Count, Field(le=256)] = 1
    shutdown_timeout: Duration = 25
    create_topics: bool = True
    topic_settings: TopicSettings = Field(default_factory=dict)
    listen: ListenAddress | None = None
    retry_topic_prefix: TopicName | None = None
    retry_retention: PositiveDuration | None = None
    dlq_topic_suffix: TopicName = "dlq"
    dlq: DlqSettings = DlqSettings()
    idempotency: IdempotencySettings | None = None
    redact: OneOrMany[RedactedPart] = Field(default_factory=list)
    release: Release = ""

    _path: Path | None = PrivateAttr(None)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise validation_error(error, {}, "") from None

    # Without this flag, `model_validate` would call `__init__`, whose errors cannot name the file.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Config":
        """Read a YAML config file. `REDRIVE_*` environment variables override its settings.

        Raises ConfigError if the file cannot be read or a setting is invalid.
        """
        return build_config(Path(path))

    @model_validator(mode="after")
    def _check_ladder_and_topics(self) -> Self:
        self.check_ladder(*retry_retention_of(self))
        names = names_of(self)
        for stage, count in Counter([*names.stages, "dlq-replay"]).items():
            if count > 1:
                raise InvalidSetting(
                    "retry_levels", f'the name "{stage}" is taken. Give each level its own topic_suffix.'
                )
        own_topics = [
            topic for level in range(1, len(names.stages)) for topic in names.topics(level)
        ] + names.dlqs()
        for topic, count in Counter([*own_topics, *map(ledger_of, names.dlqs())]).items():
            if topic in self.topics:
                cure = "Remove it, or failed messages would be consumed in an endless loop."
                raise InvalidSetting("topics", f'"{topic}" is one of this service\'s own topics. {cure}')
            if count > 1:
                raise InvalidSetting(
                    "retry_levels", f'"{topic}" would be the name of two topics. Change a topic suffix.'
                )
            if len(topic) > 249:
                raise InvalidSetting(
                    "topics", f'"{topic}" is too long. Set retry_topic_prefix and dlq.topic.'
                )
        return self

    @model_validator(mode="after")
    def _check_handlers(self) -> Self:
        if self.handler and self.handlers:
            raise InvalidSetting("handler", "cannot be used together with handlers. Keep one of the two.")
        handlers = handlers_of(self)
        for name, count in Counter(
            [*handlers, *(alias for h in handlers.values() for alias in h.aliases)]
        ).items():
            if count > 1:
                raise InvalidSetting(
                    "handlers", f'"{name}" is the name or alias of two handlers. Keep it for one.'
                )
        for name, declared in _declared_handlers(self).items():
            self._check_handler(declared, handlers[name], key_of(self, name))
        return self

    @model_validator(mode="after")
    def _check_hold_key(self) -> Self:
        if self.dlq.hold_key and self.ordering is not Ordering.STRICT:
            text = f"needs ordering: strict, and it is {self.ordering}. Remove one of the two settings."
            raise InvalidSetting("dlq.hold_key", text)
        if self.dlq.hold_key and not self.retry_levels:
            text = "needs a retry level, which replays go through. Keep one, and set max_retries: 0."
            raise InvalidSetting("dlq.hold_key", text)
        return self

    @model_validator(mode="after")
    def _check_need_for_redis(self) -> Self:
        cure = "Add an idempotency section with its redis_url."
        if self.ordering is Ordering.LATEST:
            if not self.idempotency:
                raise InvalidSetting("ordering", f"latest needs Redis. {cure}")
            if self.idempotency.on_outage == "proceed":
                raise InvalidSetting(
                    "idempotency.on_outage",
                    "proceed would let an older message undo a newer one under ordering: latest. Write wait.",
                )
        for prefix, section in self._sections().items():
            if section.shared_rate_limit and not self.idempotency:
                raise InvalidSetting(f"{prefix}shared_rate_limit", f"needs Redis. {cure}")
        return self

    @model_validator(mode="after")
    def _check_tenants(self) -> Self:
        handlers = {f"{key_of(self, name)}.": each for name, each in handlers_of(self).items()}
        if not handlers:
            self.check_formats()
        for prefix, section in self._sections().items():
            if section.tenant and not self.retry_levels:
                text = "needs a retry level, or there is no waiting topic. Keep one, and set max_retries: 0."
                raise InvalidSetting(f"{prefix}tenant", text)
            tenants = [each.tenant for key, each in handlers.items() if prefix in ("", key)] or [self.tenant]
            if section.tenant_rate_limit and not any(tenants):
                text = "needs tenant. Add a line like tenant: header.tenant, or use rate_limit."
                raise InvalidSetting(f"{prefix}tenant_rate_limit", text)
        return self

    def _sections(self) -> dict[str, SharedSettings]:
        """The service and each handler as the user wrote them, by the prefix of their keys."""
        return {"": self} | {f"{key_of(self, name)}.": own for name, own in _declared_handlers(self).items()}

    def _check_handler(self, declared: HandlerSettings, merged: HandlerSettings, key: str) -> None:
        """Check one handler. `declared` is what the user wrote, and `merged` adds the service's settings."""
        for index, middleware in enumerate(declared.middleware):
            if middleware in self.middleware:
                raise InvalidSetting(
                    f"{key}.middleware[{index}]",
                    "is in the service's middleware too, so it would be entered twice. Remove it here.",
                )
        declared.check_levels(names_of(self).suffixes, key)
        # Only the handler's own max_retries is checked. An inherited one may exceed a shorter ladder.
        merged.model_copy(update={"max_retries": declared.max_retries}).check_ladder(
            *retry_retention_of(self), f"{key}."
        )
        if merged.batch and merged.url:
            raise InvalidSetting(
                f"{key}.batch",
                "cannot be used with a url, which gets one message per request. Write batch: null.",
            )
        rules = (*merged.when, *self.dlq.always_save, *self.dlq.never_save)
        selectors = [selector for match in rules for selector in match.selectors]
        merged.check_formats([*selectors, *(self.idempotency.key if self.idempotency else ())])


def build_config(
    path: Path | None,
    flags: Sequence[overrides.Override] = (),
    defaults: dict[str, Any] | None = None,
    unresolved: list[Unresolved] | None = None,
) -> Config:
    """Build a config from flags, `REDRIVE_*` variables, the file and `defaults`, in that precedence.

    If `unresolved` is a list, the settings that need a missing variable or file are added to it and get
    placeholder values. Such a config is only good for checking.

    Raises ConfigError, which names the flag, variable or file that each invalid setting came from.
    """
    document = (defaults or {}) | (read_document(path) if path else {})
    variables = overrides.from_environment(os.environ, Config.keys())
    changes = [*variables, *flags]
    # Overridden values are cleared before interpolation, so their `${...}` references need not resolve.
    # Overrides are applied after it, so they are taken literally.
    overrides.clear_overridden(document, changes)
    document = References(path or Path(), unresolved).expand(document)
    overrides.apply(document, variables)
    overrides.apply(document, flags)
    try:
        config = validate_with_placeholders(Config.model_validate, document, unresolved or ())
    except ValidationError as error:
        sources = {".".join(change.path): change.source for change in changes}
        raise validation_error(error, sources, str(path or "")) from None
    config._path = path
    return config


def names_of(config: Config) -> Names:
    """Return the names of the service's topics, stages and consumer groups."""
    return Names(
        config.group,
        sources=tuple(dict.fromkeys(config.topics)),
        suffixes=tuple(level.suffix(number) for number, level in enumerate(config.retry_levels, 1)),
        retry_prefix=config.retry_topic_prefix,
        dlq_suffix=config.dlq_topic_suffix,
        dlq_topic=config.dlq.topic,
    )


def retry_retention_of(config: Config) -> tuple[float, str]:
    """Return the retention of the retry topics in seconds, and the name of the setting that gives it."""
    if config.retry_retention is None and config.dlq.retention < math.inf:
        return config.dlq.retention, "dlq.retention"
    return config.retry_retention or 14 * 86_400, "retry_retention"


def redaction_of(config: Config, settings: HandlerSettings | None = None) -> Redaction:
    """Return what the service masks, or what the handler with these settings does."""
    return Redaction(tuple(config.redact), masks_errors=(settings or config).errors.details != "full")


def tenant_of(config: Config, settings: SharedSettings) -> TenantSelector | None:
    """Return what selects the tenant for the handler with these settings."""
    selector = settings.tenant
    return TenantSelector(selector, redaction_of(config).may_mask(selector)) if selector else None


def levels_of(config: Config, stages: Iterable[str]) -> list[int]:
    """Return the levels of the named stages, by default of all. Raises ConfigError for a wrong name."""
    known = names_of(config).stages
    chosen = list(stages) or known
    for stage in chosen:
        if stage not in known:
            raise config_error("", "stage", f'"{stage}" is not a stage. {suggestion(stage, known)}')
    return sorted({known.index(stage) for stage in chosen})


def levels_to_run(config: Config, stages: Iterable[str]) -> list[int]:
    """Return the levels that a process runs. One that runs `main` also runs the waiting stage."""
    levels, waiting = levels_of(config, stages), names_of(config).waiting
    return sorted({*levels, waiting}) if waiting and MAIN in levels else levels


def handlers_of(config: Config) -> dict[str, HandlerSettings]:
    """Return the handlers by name, each merged with the service's settings."""
    return {name: settings.merged_with(config) for name, settings in _declared_handlers(config).items()}


def _declared_handlers(config: Config) -> dict[str, HandlerSettings]:
    return {"default": config.handler} if config.handler else config.handlers


def key_of(config: Config, handler: str) -> str:
    """Return the handler's path in the config, for error messages."""
    return f"handlers.{handler}" if config.handlers else "handler"


def path_in(config: Config, path: str) -> Path:
    """Resolve `path` against the config file's directory, or the working directory if there is no file."""
    return (config._path.parent if config._path else Path()) / path


def setting_error(config: Config, key: str, text: str) -> ConfigError:
    """Build the error for a setting that passed validation but turns out to be wrong when it is used."""
    return config_error(str(config._path or ""), key, text)
