import json

import pytest

from tests.support.kafka import redrive
from tests.support.waiting import wait_until


@pytest.fixture
def cli(tmp_path):
    """A function that runs a `redrive` command with the config of the test's first replica."""

    def run(*arguments, code=0):
        done = redrive(*arguments, "-c", tmp_path / "replica-0.yaml")
        assert done.returncode == code, done.stderr
        return done

    run.json = lambda *arguments: [json.loads(line) for line in run(*arguments, "--json").stdout.splitlines()]
    return run


@pytest.fixture
def two_replicas(kafka, replicas):
    """A function that starts two replicas, and waits until each owns one partition of every stage."""

    def start(**changes):
        kafka.create(partitions=2)
        settings = kafka.settings(**{"retry_levels": [{"delay": "200ms"}]} | changes)
        started = [replicas.start(settings) for _ in range(2)]
        wait_until(lambda: kafka.members() == kafka.members(f"{kafka.group}-retry-fast") == [1, 1])
        return started

    return start


@pytest.fixture
def send(kafka):
    """A function that sends scripts with these ids, to both partitions in turn."""
    return lambda ids, **script: kafka.send_all(
        {"value": {"id": id, **script}, "partition": id % 2} for id in ids
    )
