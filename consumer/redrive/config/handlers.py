"""The settings that say how a handler is run."""

from typing import Annotated, Literal

from pydantic import Field

from redrive.config.retries import RetrySettings
from redrive.config.section import Section
from redrive.config.values import Code, Count, ErrorClass, Period, Rate, Several


class ErrorSettings(Section):
    transient: Several[ErrorClass] = Field(default_factory=list)
    business: Several[ErrorClass] = Field(default_factory=list)
    poison: Several[ErrorClass] = Field(default_factory=list)
    default: Literal["transient", "business", "poison"] = "transient"
    classify: Code | None = None
    details: bool = True


class Tuning(RetrySettings):
    format: Literal["json", "text", "bytes"] = "json"
    concurrency: Annotated[Count, Field(le=100_000)] = 16
    rate_limit: Rate | None = None
    timeout: Period = 300
    errors: ErrorSettings = ErrorSettings()
