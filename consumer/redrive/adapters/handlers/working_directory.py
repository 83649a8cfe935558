"""Makes the user's modules importable from the working directory, without hiding installed modules."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType

_IMPORT_MACHINERY = {"importlib", "_frozen_importlib", "_frozen_importlib_external", "pkgutil"}
_LOADER = "redrive.adapters.handlers.loading"


class _InstalledFirst:
    """An import finder for names that are both installed and in the user's directory, such as `secrets`.

    The user's own imports get the user's file, as they would under `python app.py`. Redrive and the libraries
    that it calls get the installed module.
    """

    def __init__(self) -> None:
        self.directories: list[str] = []

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        local = PathFinder.find_spec(name, self.directories) if path is None else None
        if local is None or local.loader is None or not self._is_for_redrive(sys._getframe(1)):
            return None
        return PathFinder.find_spec(name, [each for each in sys.path if each not in ("", *self.directories)])

    def _is_for_redrive(self, frame: FrameType | None) -> bool:
        while frame and _package(frame) in _IMPORT_MACHINERY:
            frame = frame.f_back
        if frame is None or frame.f_globals.get("__name__") == _LOADER or self._is_users(frame):
            return False
        while frame and _package(frame) != "redrive":
            frame = frame.f_back
        return frame is not None

    def _is_users(self, frame: FrameType) -> bool:
        # The package's name is part of the test, because a virtual environment may be in the directory too.
        roots = [str(Path(directory, _package(frame))) for directory in self.directories]
        return frame.f_code.co_filename.startswith(tuple(root + end for root in roots for end in "./"))


_finder = _InstalledFirst()


def add_to_import_path(directory: Path) -> None:
    """Put `directory` first on the import path, unless it is on the path already."""
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
    if str(directory) not in _finder.directories:
        _finder.directories.append(str(directory))
    if _finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _finder)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
