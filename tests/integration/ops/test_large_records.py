"""Tests that commands keep few records in memory, however large and compressible those are."""

import json
import subprocess
import sys
from random import Random

import pytest

from tests.support.letters import letter, prepare

# The child is started by a small process, because a child's peak includes the memory of its parent.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "redrive", *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


@pytest.mark.slow
def test_no_command_holds_all_of_300_mb_of_records(kafka, tmp_path):
    def peak_megabytes(*arguments):
        done = subprocess.run(
            [sys.executable, "-c", PEAK_MEMORY, *arguments], cwd=tmp_path, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return int(done.stdout) // 10**6

    prepare(kafka)
    (tmp_path / "redrive.yaml").write_text(json.dumps(kafka.settings()))
    value = json.dumps(Random(0).randbytes(1000).hex() * 450).encode()
    letters = (letter(kafka, n, value=value) for n in range(333))
    kafka.send_all(letters, kafka.dlq, compression_type="zstd")
    commands = ["dlq stats", "dlq export letters.jsonl", "dlq replay --yes", "status"]
    commands += ["dlq import letters.jsonl --yes", f"produce {kafka.topic} letters.jsonl"]
    peaks = {command: peak_megabytes(*command.split()) for command in commands}
    assert max(peaks.values()) < 250, peaks
    assert [kafka.count(topic) for topic in (kafka.fast, kafka.dlq, kafka.topic)] == [333, 666, 333]
