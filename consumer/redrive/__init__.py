"""Kafka consumers that survive failure: retry topics, dead letters and safe replay.

This package exports Redrive's public Python API. The test kit is in `redrive.testing`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from redrive.config.model import Config
    from redrive.core.model.dead_letter import DeadLetter
    from redrive.core.model.errors import (
        BusinessError,
        Category,
        ConfigError,
        Defer,
        DeserializationError,
        PoisonError,
        RedriveError,
        TransientError,
    )
    from redrive.core.model.failure import Failure
    from redrive.core.model.message import Message
    from redrive.ops.api import Control, DeadLetters
    from redrive.runtime.service import Service

__all__ = [
    "BusinessError",
    "Category",
    "Config",
    "ConfigError",
    "Control",
    "DeadLetter",
    "DeadLetters",
    "Defer",
    "DeserializationError",
    "Failure",
    "Message",
    "PoisonError",
    "RedriveError",
    "Service",
    "TransientError",
]

_MODULES = {
    "Config": "config.model",
    "Control": "ops.api",
    "DeadLetter": "core.model.dead_letter",
    "DeadLetters": "ops.api",
    "Failure": "core.model.failure",
    "Message": "core.model.message",
    "Service": "runtime.service",
}

if not TYPE_CHECKING:
    # Names are imported on first use, so that `redrive --help` does not load the Kafka client and pydantic.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'redrive' has no attribute {name!r}")
        return getattr(import_module(f"redrive.{_MODULES.get(name, 'core.model.errors')}"), name)

    def __dir__() -> list[str]:
        return __all__
