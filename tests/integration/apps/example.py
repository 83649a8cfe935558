"""Runs a copy of an example application as real processes, on a test's own topic and group."""

import os
import shutil
import subprocess
import sys

import yaml

from tests.support.programs import ROOT


class Example:
    def __init__(self, name, directory, kafka, **variables):
        self.directory = directory / name
        self._environment = os.environ | variables
        self._processes = []
        shutil.copytree(ROOT / "examples" / name, self.directory)
        kafka.create(partitions=2)
        # The default ladder would make a record wait for 30 s if PostgreSQL took 3 s to restart.
        ladder = [{"delay": "500ms", "max_attempts": 100}]
        config = self.directory / "redrive.yaml"
        settings = yaml.safe_load(config.read_text()) | kafka.settings(retry_levels=ladder)
        config.write_text(yaml.safe_dump(settings))

    def start(self, *arguments, **variables):
        """Starts Python with these arguments, in the example's directory."""
        with (self.directory / "log").open("a") as log:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=self.directory,
                env=self._environment | variables,
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)
        return process

    def run(self, *arguments):
        assert self.start(*arguments).wait(60) == 0, self.log()

    def log(self):
        """Returns the output of all the processes."""
        return (self.directory / "log").read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
        print(self.log()[-5000:])  # pytest shows this if the test has failed.
