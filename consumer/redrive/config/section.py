"""Defines the base class of all config sections, and formats their validation errors."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from redrive.core.model.errors import ConfigError
from redrive.core.util.text import clipped, printable, redacted

T = TypeVar("T")


class InvalidSetting(ValueError):
    """Raised by a validator to blame one key. `key` is relative to the section that is being validated."""

    def __init__(self, key: str, text: str) -> None:
        super().__init__(text)
        self.key = key


class UnknownSetting(InvalidSetting):
    """The key itself is wrong, whatever its value."""


class Section(BaseModel):
    """An immutable group of settings that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def keys(cls) -> dict[str, Any]:
        """Return the section's fields, by the names that they have in the config file."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        fields = cls.keys()
        for key in data:
            if key not in fields:
                raise UnknownSetting(str(key), f"is not a setting. {suggestion(str(key), fields)}")
        # A key with no value counts as omitted. The exception is a field whose default is None, where an
        # explicit null can override an inherited value.
        return {key: value for key, value in data.items() if value is not None or fields[key].default is None}


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known name, or lists them all if none is close."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(wrong.lower().replace("-", "_"), choices, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(choices)}."


def config_error(source: str, key: str, text: str) -> ConfigError:
    """Build a ConfigError that reads `source: key: text`. Empty parts are omitted."""
    return ConfigError(_format_line(source, key, text))


def parse_argument(name: str, parse: Callable[[Any], T], given: object) -> T:
    """Return `parse(given)`. Its `ValueError` becomes a `ConfigError` that names the argument."""
    try:
        return parse(given)
    except ValueError as error:
        raise config_error("", name, str(error)) from None


def validation_error(
    error: ValidationError, source_of: Mapping[str, str], default_source: str
) -> ConfigError:
    """Convert pydantic's error to a ConfigError with one line for each of the first ten mistakes.

    Each line names where the setting came from. `source_of` maps overridden keys to their flag or variable.
    All other keys come from `default_source`, which is the file.
    """
    lines = []
    for found in error.errors(include_url=False)[:10]:
        cause = found.get("ctx", {}).get("error")
        key = blamed_key(found)
        sources = [where for start, where in source_of.items() if within(key, start)]
        lines.append(
            _format_line(
                sources[-1] if sources else default_source, key, str(cause) if cause else _explain(found)
            )
        )
    return ConfigError("\n".join(lines))


def blamed_key(found: Mapping[str, Any]) -> str:
    """Return the key that one of pydantic's errors is about, such as `retry_levels[1].delay`."""
    cause = found.get("ctx", {}).get("error")
    path = [*found["loc"], cause.key] if isinstance(cause, InvalidSetting) else found["loc"]
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")


def within(key: str, section: str) -> bool:
    """Return whether `key` is `section`, or a setting inside it."""
    return key == section or key.startswith((f"{section}.", f"{section}["))


def _explain(found: Mapping[str, Any]) -> str:
    kind, given = found["type"], found["input"]
    if kind == "missing":
        flag = {("group",): " or give -g", ("topics",): " or give -t"}.get(found["loc"], "")
        return f"is required. Add it{flag}."
    if kind == "too_short":
        return "is empty. Give at least one entry."
    if kind == "too_long":
        return f"has too many entries. Give at most {found['ctx']['max_length']}."
    wanted = {
        "model_type": "a map of settings",
        "dict_type": "a map of settings",
        "int_parsing": "a whole number",
        "float_parsing": "a number",
        "bool_parsing": "true or false",
    }.get(kind, found["msg"].removeprefix("Input should be ").replace("a valid ", "a "))
    shown = f'"{given}"' if isinstance(given, str | int | float) else "this"
    return f"{shown} is not valid. It must be {wanted}."


def _format_line(source: str, key: str, text: str) -> str:
    return printable(redacted(clipped(": ".join(filter(None, [source, key, text])), 600)))
