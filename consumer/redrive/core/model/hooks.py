"""What the core needs of the user's code and formats."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from redrive.core.model.dead_letter import DeadLetter
from redrive.core.model.record import Record


class Payloads(Protocol):
    """How one handler's payloads are read."""

    @property
    def plain(self) -> Callable[[Record], Any]:
        """Decodes without the annotation, for selectors."""

    @property
    def ready(self) -> Callable[[Record], bool] | None:
        """Tells, without waiting, whether a record's schema is at hand."""


@dataclass(frozen=True)
class Hooks:
    payloads: Mapping[str, Payloads]
    save_if: Callable[[DeadLetter], object] | None = None
