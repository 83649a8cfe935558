"""Reads the options of a replay or a discard from the fields of `replay_options.html`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from redrive.config.section import config_error
from redrive.console.forms import field_message, typed_fields
from redrive.core.model.errors import ConfigError
from redrive.ops.changes.outcome import Consent
from redrive.ops.replay.options import checked_canary, checked_rate

REPLAY_OPTIONS = "rate", "canary", "max-failed", "skip-superseded", "max-replays", "note"
DISCARD_OPTIONS = ("note",)
_SWITCHES = "canary", "skip-superseded"
_MAX_CHARACTERS = 1000


class OptionsForm:
    """The options that a form has set. Each field is named after its flag on the command line.

    Attributes:
        chosen: The text of each field that is not empty.
        problems: The message for each field whose text cannot be used.
        arguments: The keyword arguments for `DeadLetters.replay` or `DeadLetters.discard`.
    """

    def __init__(self, form: Mapping[str, Any], names: tuple[str, ...]) -> None:
        self.chosen = typed_fields(form, names)
        self.problems: dict[str, str] = {}
        self.arguments: dict[str, Any] = {}
        for name, text in self.chosen.items():
            try:
                self.arguments[name.replace("-", "_")] = self._value(name, text)
            except ConfigError as error:
                self.problems[name] = field_message(error, name)

    @property
    def flags(self) -> list[str]:
        """The same options for the command line."""
        return [
            part
            for name, text in self.chosen.items()
            for part in ([f"--{name}"] if name in _SWITCHES else [f"--{name}", text])
        ]

    def _value(self, name: str, text: str) -> object:
        if len(text) > _MAX_CHARACTERS:
            raise config_error("", name, f"is longer than the limit of {_MAX_CHARACTERS:,} characters.")
        if name in _SWITCHES:
            return True
        if name == "max-replays":
            if not text.isdecimal() or int(text) < 1:
                raise config_error("", name, "must be a whole number of at least 1.")
            return int(text)
        if name == "max-failed" and "canary" not in self.chosen:
            raise config_error("", name, "has no effect without a canary. Tick Canary, or clear it.")
        checks: dict[str, Callable[[str], object]] = {
            "rate": checked_rate,
            "max-failed": partial(checked_canary, True, timeout=None),
            "note": lambda note: Consent(note=note),
        }
        checks[name](text)
        return text
