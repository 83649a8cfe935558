"""What every part of the config has in common, and how its mistakes are told."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from redrive.core.model.errors import ConfigError
from redrive.core.util.text import clipped, printable, redacted


class InvalidSetting(ValueError):
    """A mistake in one key of the section that is being checked."""

    def __init__(self, key: str, text: str) -> None:
        super().__init__(text)
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def keys(cls) -> dict[str, Any]:
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        fields = cls.keys()
        for key in data:
            if key not in fields:
                raise InvalidSetting(str(key), f"is not a setting. {suggestion(str(key), fields)}")
        # A key with nothing after it is a key left out, unless null means something there.
        return {key: value for key, value in data.items() if value is not None or fields[key].default is None}


def suggestion(wrong: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    nearest = difflib.get_close_matches(wrong.lower().replace("-", "_"), choices, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(choices)}."


def config_error(source: str, key: str, text: str) -> ConfigError:
    return ConfigError(_line(source, key, text))


def validation_error(
    error: ValidationError, source_of: Mapping[str, str], default_source: str
) -> ConfigError:
    """One line for each mistake, naming the flag, variable or file that it came from."""
    lines = []
    for found in error.errors(include_url=False)[:10]:
        cause = found.get("ctx", {}).get("error")
        path = [*found["loc"], cause.key] if isinstance(cause, InvalidSetting) else found["loc"]
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
        sources = [where for start, where in source_of.items() if _within(key, start)]
        lines.append(
            _line(sources[-1] if sources else default_source, key, str(cause) if cause else _explain(found))
        )
    return ConfigError("\n".join(lines))


def _within(key: str, section: str) -> bool:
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
    return f"{shown} will not do. It must be {wanted}."


def _line(source: str, key: str, text: str) -> str:
    return printable(redacted(clipped(": ".join(filter(None, [source, key, text])), 600)))
