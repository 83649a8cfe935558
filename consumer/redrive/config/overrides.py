"""Applies settings from outside the config file: `REDRIVE_*` variables and command-line flags."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from redrive.config.client import SIDES, flatten

_PREFIX = "REDRIVE_"
_CLIENT_SECTIONS = ("kafka", "schema_registry")


class Override(NamedTuple):
    """One overridden setting. `source` names the variable or flag for error messages."""

    source: str
    path: tuple[str, ...]
    value: Any


def from_environment(environment: Mapping[str, str], keys: Iterable[str]) -> list[Override]:
    """Return an override for each non-empty `REDRIVE_*` variable that names one of the top-level `keys`.

    A double underscore separates nested keys, as in REDRIVE_DLQ__RETENTION. Unknown names are ignored,
    because Kubernetes injects variables such as REDRIVE_PORT.
    """
    known, overrides = set(keys), []
    for variable, value in sorted(environment.items()):
        if not variable.startswith(_PREFIX) or not value:
            continue
        path = variable.removeprefix(_PREFIX).lower().split("__")
        if path == ["bootstrap_servers"]:
            path = ["kafka", *path]
        if path[0] in _CLIENT_SECTIONS:
            path[1:] = [part.replace("_", ".") for part in path[1:]]
        if path[0] in known:
            overrides.append(Override(variable, tuple(path), value))
    return overrides


def clear_overridden(document: dict[str, Any], overrides: Iterable[Override]) -> None:
    """Clear the values in `document` that the overrides will replace.

    A Kafka property also clears its consumer-only and producer-only values, whether their names are dotted or
    nested.
    """
    for override in overrides:
        section, *rest = override.path
        if section == "kafka" and rest and isinstance(document.get(section), dict):
            name = ".".join(rest)
            replaced = {name, *(f"{side}.{name}" for side in SIDES)}
            document[section] = {
                key: value for key, value in flatten(document[section]) if key not in replaced
            }
        else:
            _set(document, override._replace(value=None))


def apply(document: dict[str, Any], overrides: Sequence[Override]) -> None:
    """Write the overrides into `document`.

    The overrides of one call have equal precedence. They clear existing values, but not each other's.
    """
    clear_overridden(document, overrides)
    for override in overrides:
        _set(document, override)


def _set(document: dict[str, Any], override: Override) -> None:
    *sections, key = override.path
    for section in sections:
        if not isinstance(document.get(section), dict):
            document[section] = {}
        document = document[section]
    document[key] = override.value
