"""Imports the user's functions and classes that a config names, and refuses those that cannot work."""

import importlib
import inspect
import pkgutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from redrive.adapters.handlers.signature import is_async
from redrive.config.model import Config, setting_error
from redrive.core.model.errors import RedriveError
from redrive.core.model.failure import summary
from redrive.core.util.exceptions import traceback_of
from redrive.core.util.stack_trace import format_trace
from redrive.core.util.text import redacted

_FRAMEWORK_PACKAGES = {"redrive", "asyncio", "concurrent", "contextlib"}
# Redrive calls the functions of these settings on a thread, and uses their result at once.
_HOOKS = {"errors.classify", "dlq.save_if", "kafka.oauth_cb", "transform", "filter"}
_INTEGRATION_PACKAGES = {"django": '"django>=4.2" "asgiref>=3.14"', "sentry": '"sentry-sdk>=2"'}


def load(config: Config, key: str, target: object) -> Any:
    """Import `module:name`, with the working directory on the import path.

    A `target` that is not a string needs no import. Raises ConfigError for the setting `key` if the import
    fails, or the object is not a callable of the kind that the setting needs.
    """
    if isinstance(target, str):
        set_up_django(config)
    found: Any = _import(config, key, target) if isinstance(target, str) else target
    if key in _HOOKS and (is_async(found) or inspect.isasyncgenfunction(found)):
        raise setting_error(config, key, "is async, and is called on a thread. Write a plain def.")
    if key in _HOOKS and inspect.isgeneratorfunction(found):
        raise setting_error(
            config, key, "is a generator, so it returns no result. Replace yield with return."
        )
    if key == "lifespan" and is_async(found):
        raise setting_error(
            config, key, "is not a context manager. Add a yield where the service should run."
        )
    return found


def load_integration(config: Config, name: str) -> Any:
    """Import the module of an integration. Raises ConfigError if the package that it needs is missing."""
    try:
        return importlib.import_module(f"redrive.integrations.{name}")
    except ImportError as error:
        cure = f"Run pip install {_INTEGRATION_PACKAGES[name]}, or remove {name} from the list."
        raise setting_error(
            config, "integrations", f"{name} cannot be loaded ({summary(error)}). {cure}"
        ) from error


def set_up_django(config: Config) -> None:
    """Set Django up if `integrations` names it. Any of the user's modules may import models after this.

    Raises ConfigError if Django is missing, has no settings, or cannot import the project.
    """
    if "django" not in config.integrations:
        return
    django = load_integration(config, "django")
    if not django.has_settings():
        cure = "Set the variable DJANGO_SETTINGS_MODULE, like mysite.settings."
        raise setting_error(config, "integrations", f"Django has no settings. {cure}")
    _run_import(config, "integrations", "Django cannot be set up", django.set_up)


def refuse_green_threads(config: Config, key: str) -> None:
    """Raise ConfigError for the setting `key` if gevent or eventlet has patched the standard library."""
    if library := _green_thread_library():
        raise setting_error(
            config,
            key,
            f"{library} has monkey-patched the standard library, and the Kafka client needs real threads. "
            "Move the patch to a module that this service does not import, and use concurrency instead.",
        )


def user_code_error(key: str, error: BaseException, advice: str = "") -> RedriveError:
    """Build the error to report when the user's code for the setting `key` has raised `error`.

    The message holds the stack trace, starting at the first frame of the user's code.
    """
    trace = traceback_of(error)
    while trace and str(trace.tb_frame.f_globals.get("__name__")).partition(".")[0] in _FRAMEWORK_PACKAGES:
        trace = trace.tb_next
    text = "".join([f"The {key} has failed.\n", *format_trace(error, trace), advice])
    return RedriveError(redacted(text.rstrip()))


def is_ctrl_c(error: BaseException) -> bool:
    """Return whether `error` may come from the keyboard, and not from a `raise` in the user's code."""
    return (
        type(error) is KeyboardInterrupt
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )


def _run_import(config: Config, key: str, problem: str, action: Callable[[], Any]) -> Any:
    """Run `action`, which imports the user's modules. A failure is a ConfigError that states `problem`."""
    directory, was_patched = str(Path.cwd()), _green_thread_library()
    # The directory comes first only during this import, and last afterwards. So a file such as `html.py` does
    # not hide the installed module from the imports that Redrive makes later.
    if directory not in sys.path:
        sys.path.append(directory)
    sys.path.insert(0, directory)
    try:
        return action()
    except BaseException as error:
        if is_ctrl_c(error):
            raise
        cure = _import_failure_hint(error) or f"Check the name: modules are imported from {directory}."
        raise setting_error(config, key, f"{problem} ({summary(error)}). {cure}") from error
    finally:
        if sys.path.count(directory) > 1:  # The user's module may have replaced the path.
            sys.path.remove(directory)
        # Patching can break the import that is under way. This error then replaces that misleading one.
        if not was_patched:
            refuse_green_threads(config, key)


def _import(config: Config, key: str, target: str) -> Any:
    name = target if "." in target or ":" in target else f"builtins:{target}"
    found = _run_import(config, key, f'"{target}" cannot be loaded', lambda: pkgutil.resolve_name(name))
    if not callable(found):
        raise setting_error(
            config, key, f'"{target}" is a {type(found).__name__}. Name a function or a class.'
        )
    return found


def _green_thread_library() -> str | None:
    """Return the name of the library that has patched what Redrive's threads wait on, if there is one."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and any(map(gevent.is_module_patched, ("threading", "queue", "select"))):
        return "gevent"
    if eventlet and any(map(eventlet.is_monkey_patched, ("thread", "select"))):
        return "eventlet"
    return None


def _import_failure_hint(error: BaseException) -> str | None:
    """Return advice that names the file and line at which an import failed, if a module's code raised."""
    if isinstance(error, SyntaxError) and error.filename:  # The module never ran, so it has no frame.
        return f"Fix {error.filename}, line {error.lineno}."
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(traceback_of(error))
        if frame.f_code.co_name == "<module>"
    ]
    return f"Fix {places[-1]}." if places else None
