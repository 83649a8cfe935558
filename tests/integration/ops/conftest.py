import json
import subprocess
import sys

import pytest

from redrive import DeadLetters
from tests.support.kafka import redrive


@pytest.fixture
def letters(kafka):
    return DeadLetters(kafka.config())


@pytest.fixture
def cli(kafka, tmp_path):
    """A function that runs a `redrive` command for the test's service.

    The config names a handler that cannot be imported, because operators' commands must not need it.
    """
    (tmp_path / "redrive.yaml").write_text(json.dumps(kafka.settings(handler="nowhere:handle")))

    def run(*arguments, code=0, stdin=""):
        done = redrive(*arguments, cwd=tmp_path, stdin=stdin)
        assert done.returncode == code, done.stderr
        return done

    run.json = lambda *arguments: [json.loads(line) for line in run(*arguments, "--json").stdout.splitlines()]
    run.start = lambda *arguments: subprocess.Popen(
        [sys.executable, "-m", "redrive", *arguments], cwd=tmp_path
    )
    return run
