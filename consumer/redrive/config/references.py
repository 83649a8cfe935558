"""Expands the `${VAR}`, `${VAR:-default}` and `${file:PATH}` references in a config's values."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from redrive.config.section import config_error

_REFERENCE = re.compile(r"\$(\$?)\{([^}]*)\}")
_MAX_FILE_BYTES = 1 << 20
_MAX_TOTAL_CHARACTERS = 16 << 20


@dataclass(frozen=True)
class Unresolved:
    """Takes the place of a value that needs an unset variable or a file that cannot be opened."""

    key: str
    cause: str


class _Missing(Exception):
    """A reference has no value. The arguments are the cause and the cure."""


class References:
    """Expands the references of the config file at `path`. `${file:PATH}` is relative to its directory.

    If `unresolved` is a list, a missing variable or file is not an error. The whole value becomes an
    `Unresolved`, which is also added to the list.
    """

    def __init__(self, path: Path, unresolved: list[Unresolved] | None = None) -> None:
        self._path = path
        self._unresolved = unresolved
        self._characters_left = _MAX_TOTAL_CHARACTERS

    def expand(self, value: Any, key: str = "") -> Any:
        """Expand the references in every string. `$${` gives a literal `${`. `key` names `value` in errors.

        Raises ConfigError for an unset variable without a default, or a file that is unreadable or too large.
        """
        if isinstance(value, dict):
            return {name: self.expand(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item, f"{key}[{index}]") for index, item in enumerate(value)]
        return self._expand_text(value, key) if isinstance(value, str) else value

    def _expand_text(self, text: str, key: str) -> str | Unresolved:
        missing: list[str] = []

        def replacement(found: re.Match[str]) -> str:
            try:
                return found[0][1:] if found[1] else self._counted(self._resolve(found[2], key), key)
            except _Missing as error:
                cause, cure = error.args
                if self._unresolved is None:
                    raise config_error(str(self._path), key, f"{cause}. {cure}") from None
                missing.append(cause)
                return ""

        # No reference starts after the last brace, and a search there could take quadratic time.
        end = text.rfind("}") + 1
        expanded = _REFERENCE.sub(replacement, text[:end]) + text[end:]
        if not missing or self._unresolved is None:
            return expanded
        self._unresolved.append(Unresolved(key, ", and ".join(dict.fromkeys(missing))))
        return self._unresolved[-1]

    def _resolve(self, reference: str, key: str) -> str:
        if reference.startswith("file:"):
            return self._read_file(self._path.parent / reference.removeprefix("file:"), key)
        name, has_default, default = reference.partition(":-")
        if not has_default and name not in os.environ:
            raise _Missing(f"{name} is not set", f"Set it, or write ${{{name}:-default}}.")
        return os.environ.get(name) or default

    def _read_file(self, secret: Path, key: str) -> str:
        unreadable, cure = f"{secret} cannot be read as text", "Check the path."
        try:
            with secret.open("rb") as file:
                data = file.read(_MAX_FILE_BYTES + 1)
            if len(data) <= _MAX_FILE_BYTES:
                if b"\0" in data:  # UTF-16 can pass for UTF-8 that is full of these.
                    raise UnicodeError
                return data.decode("utf-8-sig").rstrip("\r\n")
        except OSError:
            raise _Missing(unreadable, cure) from None
        except UnicodeError:
            raise config_error(str(self._path), key, f"{unreadable}. Save it as UTF-8.") from None
        except ValueError:
            raise config_error(str(self._path), key, f"{unreadable}. {cure}") from None
        raise config_error(str(self._path), key, f"{secret} is larger than the limit of 1 MiB. {cure}")

    def _counted(self, text: str, key: str) -> str:
        self._characters_left -= len(text)
        if self._characters_left < 0:
            raise config_error(
                str(self._path), key, "the references expand beyond the limit of 16 MiB. Use fewer of them."
            )
        return text
