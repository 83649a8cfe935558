"""Defines the flags that say whose dead letters a command uses."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from redrive.cli.options import RevealOptions
from redrive.cli.output import progress

if TYPE_CHECKING:
    from redrive.config.model import Config
    from redrive.ops.api import DeadLetters
    from redrive.ops.base.context import OpsContext


@dataclass(frozen=True)
class DlqOptions(RevealOptions):
    """The flags that say which service's or topic's dead letters to use."""

    dlq_topic: Annotated[
        str | None,
        typer.Option(
            metavar="TOPIC", help="Read dead letters from this topic. It may be another system's DLQ."
        ),
    ] = None

    def dead_letters(self) -> "DeadLetters":
        """Create the `DeadLetters` for these flags. The caller closes it."""
        from redrive.ops.api import DeadLetters

        return DeadLetters(self._config(), dlq_topic=self.dlq_topic, progress=progress, reveal=self.reveal)

    def context(self) -> "OpsContext":
        """Create the context for these flags. The caller closes it."""
        from redrive.ops.base.context import OpsContext

        return OpsContext(self._config(), self.dlq_topic, progress, reveal=self.reveal)

    def _config(self) -> "Config":
        # Another system's DLQ can be read without a config, but its ledger entries still need a group name.
        defaults = {"group": "redrive", "topics": ["none"]} if self.dlq_topic else {}
        return self.config(None, None, **defaults)
