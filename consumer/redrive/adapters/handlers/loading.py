"""Loads the user's code that a config names."""

import pkgutil
import sys
import traceback
from pathlib import Path
from typing import Any

from redrive.config.model import Config, setting_error
from redrive.core.model.errors import RedriveError
from redrive.core.util.text import redacted

_CALLERS = {"redrive", "asyncio", "concurrent", "contextlib"}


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
        raise setting_error(
            config, key, f'"{target}" cannot be loaded ({type(error).__name__}: {error}). {cure}'
        ) from error
    if not callable(found):
        raise setting_error(
            config, key, f'"{target}" is a {type(found).__name__}. Name a function or a class.'
        )
    return found


def failure_of(key: str, error: Exception) -> RedriveError:
    """For the user's code that has raised: its stack trace, from its own first frame."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").partition(".")[0] in _CALLERS:
        trace = trace.tb_next
    lines = traceback.format_exception(type(error), error, trace)
    return RedriveError(redacted(f"The {key} has failed.\n{''.join(lines).rstrip()}"))


def _where(error: Exception) -> str | None:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.name == "<module>"]
    return f"Mend {own[-1].filename}, line {own[-1].lineno}." if own else None
