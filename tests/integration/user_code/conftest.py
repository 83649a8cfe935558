import json
import subprocess
import sys
import textwrap

import pytest

from tests.support.waiting import wait_until


@pytest.fixture
def project(tmp_path):
    """A function that writes `app.py` and a config, and returns the `redrive` command."""

    def write(code, settings):
        (tmp_path / "app.py").write_text(textwrap.dedent(code))
        (tmp_path / "redrive.yaml").write_text(json.dumps({"handler": "app:handle"} | settings))
        # Like the installed command, -P leaves the working directory off the import path.
        return [sys.executable, "-P", "-m", "redrive"]

    return write


@pytest.fixture
def serve(kafka, project, tmp_path):
    """A function that runs `app.py` as a service until its records are committed, and returns its stderr."""

    def run(code, records=1, **settings):
        kafka.create()
        kafka.send(*range(records))
        command, log = project(code, kafka.settings(**settings)), tmp_path / "stderr"
        with (
            log.open("w") as stderr,
            subprocess.Popen([*command, "run"], cwd=tmp_path, stderr=stderr) as process,
        ):
            try:
                wait_until(lambda: process.poll() is not None or kafka.lag() == 0, 60, log.read_text)
            finally:
                process.terminate()
        assert process.returncode == 0, log.read_text()
        return log.read_text()

    return run
