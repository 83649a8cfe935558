"""Reports changes to a service's source files and its config file, for `redrive dev --reload`."""

import importlib.util
import logging
import re
import sys
from collections.abc import Generator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

import watchfiles

from redrive.config.model import Config, handlers_of
from redrive.core.model.errors import RedriveError

_SUFFIXES = (".py", ".avsc")
_IGNORED_FOLDERS = {"site-packages", "dist-packages", "node_modules"}
_WAIT_MS = 150


class SourceWatcher:
    """Watches the working directory, the handlers' packages and the config file."""

    def __init__(self, config_file: Path) -> None:
        logging.getLogger("watchfiles").setLevel(logging.WARNING)  # It logs every change and every timeout.
        self._config_file = config_file
        self._config_stamp = _stamp(config_file)
        self._folders: set[Path] = set()
        self._batches: Generator[set[tuple[watchfiles.Change, str]]] | None = None

    def watch(self, config: Config | None) -> None:
        """Watch the folders that hold this config's code. Every save after this call is reported."""
        folders = {Path.cwd(), *(_handler_folders(config) if config else ())}
        if folders == self._folders:
            return
        self.close()
        self._folders = folders
        self._batches = watchfiles.watch(
            *folders,
            watch_filter=self._is_source,
            rust_timeout=_WAIT_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        self._changed_sources()  # The generator begins to watch only when it is first read.

    def changes(self) -> set[Path]:
        """Wait a moment, and return the files that have changed since the last call."""
        changed = self._changed_sources()
        # The config file is polled. A watch on the file would end when an editor replaces it, and its
        # folder may be as large as a home directory.
        while (stamp := _stamp(self._config_file)) != self._config_stamp:
            self._config_stamp = stamp
            changed |= {self._config_file} | self._changed_sources()  # This wait lets the save finish.
        return changed

    def close(self) -> None:
        if self._batches:
            self._batches.close()

    def _changed_sources(self) -> set[Path]:
        assert self._batches is not None
        try:
            return {Path(path) for _, path in next(self._batches)}
        except (OSError, RuntimeError) as error:
            raise RedriveError(
                f"--reload: cannot watch {', '.join(map(str, sorted(self._folders)))} ({error}). "
                "Start in a smaller folder, or set WATCHFILES_FORCE_POLLING=true."
            ) from None

    def _is_source(self, _change: watchfiles.Change, name: str) -> bool:
        path = Path(name)
        return path.suffix in _SUFFIXES and any(
            not any(part.startswith(".") or part in _IGNORED_FOLDERS for part in path.relative_to(top).parts)
            for top in self._folders
            if path.is_relative_to(top)
        )


def remove_bytecode(sources: set[Path]) -> None:
    """Remove the cached bytecode of these files.

    Python trusts the cache if the source has the same size and was saved in the same second.
    """
    for source in sources:
        if source.suffix == ".py":
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(source))).unlink()


def _handler_folders(config: Config) -> set[Path]:
    """Return the folders of the handlers' top-level packages that are outside the working directory.

    Nothing is imported, because a handler must be loaded only in the process that is restarted.
    """
    folders: set[Path] = set()
    for target in (target for handler in handlers_of(config).values() for target in handler.chain()):
        name = re.split("[.:]", target.call)[0] if isinstance(target.call, str) else ""
        if not name or name in sys.stdlib_module_names:
            continue
        # `find_spec` also finds an editable install, but it does not look in the working directory.
        with suppress(ImportError, ValueError):
            if spec := PathFinder.find_spec(name, [str(Path.cwd())]) or importlib.util.find_spec(name):
                places = spec.submodule_search_locations or [str(Path(spec.origin or "").parent)]
                folders.update(Path(place).resolve() for place in places)
    return {
        folder
        for folder in folders
        if folder.is_dir() and not folder.is_relative_to(Path.cwd()) and folder.name not in _IGNORED_FOLDERS
    }


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
