"""Imports the user's functions and classes that a config names."""

import pkgutil
import sys
import traceback
from pathlib import Path
from typing import Any

from redrive.config.model import Config, setting_error
from redrive.core.model.errors import RedriveError
from redrive.core.util.text import redacted

_FRAMEWORK_PACKAGES = {"redrive", "asyncio", "concurrent", "contextlib"}


def load(config: Config, key: str, target: object) -> Any:
    """Import `module:name`, with the working directory on the import path.

    A `target` that is not a string is returned unchanged. Raises ConfigError for the setting `key` if the
    import fails or the object is not callable.
    """
    if not isinstance(target, str):
        return target
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(target if "." in target or ":" in target else f"builtins:{target}")
    except Exception as error:
        cure = _import_failure_hint(error) or f"Check the name: modules are imported from {Path.cwd()}."
        raise setting_error(
            config, key, f'"{target}" cannot be loaded ({type(error).__name__}: {error}). {cure}'
        ) from error
    if not callable(found):
        raise setting_error(
            config, key, f'"{target}" is a {type(found).__name__}. Name a function or a class.'
        )
    return found


def user_code_error(key: str, error: Exception) -> RedriveError:
    """Build the error to report when the user's code for the setting `key` has raised `error`.

    The message holds the stack trace, starting at the first frame of the user's code.
    """
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").partition(".")[0] in _FRAMEWORK_PACKAGES:
        trace = trace.tb_next
    lines = traceback.format_exception(type(error), error, trace)
    return RedriveError(redacted(f"The {key} has failed.\n{''.join(lines).rstrip()}"))


def _import_failure_hint(error: Exception) -> str | None:
    """Return advice that names the file and line at which an import failed, if a module's code raised."""
    frames = traceback.extract_tb(error.__traceback__)
    module_frames = [frame for frame in frames if frame.name == "<module>"]
    return f"Mend {module_frames[-1].filename}, line {module_frames[-1].lineno}." if module_frames else None
