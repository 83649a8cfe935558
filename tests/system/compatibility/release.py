"""Installs a released commit from git, and runs it in place of the working tree's code."""

import compileall
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

from tests.support.programs import CACHE, ROOT, installing, program

FIRST = "7ff6e7e696da22479c7c8c3cfe58d54e21d0a52d"
LATEST = "7189c8b5bef49d5a38631c29303223392f37470a"
RELEASES = [FIRST, LATEST]


@contextmanager
def released_code(commit):
    """Python processes that start inside the `with` block import that commit's `redrive`."""
    with patch.dict(os.environ, PYTHONPATH=str(_installed(commit))):
        yield


@cache
def _installed(commit):
    """Returns the folder that holds the released package. It uses this environment's libraries."""
    directory = CACHE / "releases" / commit
    with installing(commit):
        if not (directory / "complete").exists():
            directory.mkdir(parents=True, exist_ok=True)
            command = [program("git"), "archive", f"{commit}:consumer"]
            archive = subprocess.run(command, cwd=ROOT, capture_output=True)
            assert archive.returncode == 0, (
                f"Git cannot read the released commit {commit}. Use a clone with the whole history "
                f"(`git fetch --unshallow`).\n{archive.stderr.decode()}"
            )
            subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
            compileall.compile_dir(directory, quiet=1)
            (directory / "complete").touch()
    # If the working tree's package came first on the path, the tests would compare it with itself.
    command = [sys.executable, "-c", "import redrive; print(redrive.__file__)"]
    environment = os.environ | {"PYTHONPATH": str(directory)}
    imported = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    assert imported.startswith(str(directory)), f"Python imports {imported.strip()}, and not the release."
    return directory
