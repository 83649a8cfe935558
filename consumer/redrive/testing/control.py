"""Defines `Harness.control`, which pauses, resumes and limits the handlers under test."""

from collections.abc import Callable
from itertools import count
from typing import Any

from msgspec.structs import replace

from redrive.config.model import Config
from redrive.core.stored.control import Directive
from redrive.ops.control.steering import Steering
from redrive.testing.driver import Driver
from redrive.testing.runners import Runner


class HarnessControl(Steering[Any]):
    """Has the methods of `Control`. Each directive takes effect at once, and runs all that is then due."""

    def __init__(self, config: Config, driver: Driver, runner: Callable[[], Runner]) -> None:
        super().__init__(config)
        self._driver = driver
        self._runner = runner
        self._sequence = count(1)

    def _now(self) -> float:
        return self._driver.now

    def _give(self, directive: Directive) -> Any:
        directive = replace(directive, by="test", sequence=next(self._sequence))
        return self._runner().start(f"control.{directive.action}", self._driver.obey(directive))
