"""Defines `Control`, the Python interface for pausing, resuming and limiting a running service."""

import logging
import time
from contextlib import closing

from redrive.adapters.log import log
from redrive.config.model import Config
from redrive.core.stored.control import Directive
from redrive.ops.base.context import OpsContext
from redrive.ops.control.confirmation import await_confirmation
from redrive.ops.control.steering import Steering
from redrive.ops.control.stored_directive import StoredDirective


class Control(Steering[int]):
    """Pauses, resumes and limits every replica of a service, through its ledgers.

    Each method waits until the running replicas have confirmed the directive, and returns their number. The
    directive also applies to replicas that start later. No connection stays open between calls.
    """

    def __init__(self, config: Config) -> None:
        """Create the object. It never imports the service's handlers.

        Args:
            config: The service's config.
        """
        super().__init__(config)

    def _now(self) -> float:
        return time.time()

    def _give(self, directive: Directive) -> int:
        with closing(OpsContext(self._config, None, None)) as context:
            stored = StoredDirective(context, directive)
            for warning in stored.warnings():
                log(logging.WARNING, warning)
            return await_confirmation(context, stored.directive)
