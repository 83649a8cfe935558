"""The section that measures `redrive run --processes` with a handler that computes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rates import MILLION, RATE
from benchmarks.runner import MEASURED_SECONDS
from benchmarks.table import CPU
from tests.support.waiting import wait_until

# The other stages are still joining their groups when the first calls start.
SETTLE_SECONDS = 5


def processes(runner):
    for count, label in [(1, "one process"), (2, "two processes")] * runner.runs:
        with tempfile.TemporaryDirectory() as directory:
            yield CPU, label, RATE, _rate(runner, count, Path(directory))


def _rate(runner, count, directory):
    def calls():
        return [each.stat().st_size for each in directory.glob("*.calls")]

    group, config = runner.name(), directory / "redrive.yaml"
    settings = {
        "handler": "benchmarks.busy_handler:handle",
        "kafka": {"bootstrap.servers": runner.kafka.address},
        "topics": [runner.topic(runner.sized(MILLION))],
        "group": group,
        "retry_topic_prefix": group,
        "dlq": {"topic": f"{group}-dlq"},
        "listen": "127.0.0.1:0",
    }
    config.write_text(json.dumps(settings))
    command = [sys.executable, "-m", "redrive", "run", "-c", config, "--processes", str(count)]
    environment = os.environ | {"CALLS_DIRECTORY": str(directory), "REDRIVE_LOG_LEVEL": "error"}
    with subprocess.Popen(command, env=environment) as service:
        try:
            # A process gets its first call only after the group has given it partitions.
            wait_until(lambda: len(calls()) == count or service.poll() is not None)
            time.sleep(SETTLE_SECONDS * runner.seconds / MEASURED_SECONDS)
            before, started = sum(calls()), time.perf_counter()
            time.sleep(runner.seconds)
            rate = (sum(calls()) - before) / (time.perf_counter() - started)
            if service.poll() is not None:
                raise RuntimeError(f"`redrive run` ended with status {service.returncode}.")
        finally:
            service.terminate()
    runner.delete(group)
    return rate
