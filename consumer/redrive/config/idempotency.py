"""Defines the `idempotency:` section of the config."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from redrive.config.section import InvalidSetting, Section
from redrive.config.values import ParsedSelector, PositiveDuration
from redrive.core.model.selector import DEFAULT_ID


def _as_tuple(value: object) -> object:
    # A text is never split at commas, because a header's name or a field's may contain one.
    return tuple(value) if isinstance(value, list | tuple) else (value,)


class IdempotencySettings(Section):
    """Says which Redis detects duplicates, what identifies a message, and how long claims and marks last."""

    redis_url: str | None = Field(default=None, repr=False)
    key: Annotated[tuple[ParsedSelector, ...], BeforeValidator(_as_tuple), Field(min_length=1)] = (
        DEFAULT_ID,
    )
    ttl: PositiveDuration = 86_400
    lease: PositiveDuration = 30
    on_outage: Literal["wait", "proceed"] = "wait"

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if self.redis_url is not None and not re.match(
            r"(rediss?(\+sentinel|\+cluster)?|unix)://.", self.redis_url
        ):
            raise InvalidSetting("redis_url", "is not a Redis URL. Write it like redis://HOST:6379/0.")
        if all(each.part == "topic" for each in self.key):
            raise InvalidSetting("key", "would make every message a duplicate of the first. Select an id.")
        if self.lease < 1:
            raise InvalidSetting(
                "lease", "is too short for Redrive to renew the lease in time. Write at least 1s."
            )
        return self
