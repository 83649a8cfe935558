"""Settings from outside the file: `REDRIVE_*` variables, and flags."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from redrive.config.client import SIDES, flatten

_PREFIX = "REDRIVE_"
_CLIENT_SECTIONS = ("kafka", "schema_registry")


class Override(NamedTuple):
    source: str
    path: tuple[str, ...]
    value: Any


def from_environment(environment: Mapping[str, str], keys: Iterable[str]) -> list[Override]:
    """`__` goes down a level. Other names are left alone: Kubernetes injects the likes of REDRIVE_PORT."""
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


def make_way(document: dict[str, Any], overrides: Iterable[Override]) -> None:
    """Clear what the overrides replace. A client property replaces each side's own, however it is nested."""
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
    """The overrides are of one rank, so they replace what was there and not each other."""
    make_way(document, overrides)
    for override in overrides:
        _set(document, override)


def _set(document: dict[str, Any], override: Override) -> None:
    *sections, key = override.path
    for section in sections:
        if not isinstance(document.get(section), dict):
            document[section] = {}
        document = document[section]
    document[key] = override.value
