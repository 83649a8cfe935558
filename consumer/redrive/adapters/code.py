"""Loads the user's code that a config names."""

import pkgutil
import sys
import traceback
from pathlib import Path
from typing import Any

from redrive.config.model import Config, fault_in


def load(config: Config, key: str, target: object) -> Any:
    """Import `module:name` from the working directory. What is not text is the thing itself."""
    if not isinstance(target, str):
        return target
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(target if "." in target or ":" in target else f"builtins:{target}")
    except Exception as error:
        cure = _where(error) or f"Check the name: modules are imported from {Path.cwd()}."
        raise fault_in(
            config, key, f'"{target}" cannot be loaded ({type(error).__name__}: {error}). {cure}'
        ) from error
    if not callable(found):
        raise fault_in(config, key, f'"{target}" is a {type(found).__name__}. Name a function or a class.')
    return found


def _where(error: Exception) -> str | None:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.name == "<module>"]
    return f"Mend {own[-1].filename}, line {own[-1].lineno}." if own else None
