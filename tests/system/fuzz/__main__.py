"""Fuzzes each parser with atheris, from the `soak` extra.

Run it with: python -m tests.system.fuzz [SECONDS_EACH [TARGET]]
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["redrive.core"], enable_loader_override=False):
    from tests.system.fuzz.targets import SEEDS

TARGETS = {target.__name__: target for target in SEEDS}
FINDINGS = Path(".cache/fuzz")


def fuzz(name, seconds):
    with tempfile.TemporaryDirectory(dir=FINDINGS) as corpus:
        for number, seed in enumerate(SEEDS[TARGETS[name]]):
            Path(corpus, str(number)).write_bytes(seed)
        limits = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=20"]
        atheris.Setup([name, corpus, *limits, f"-artifact_prefix={FINDINGS}/{name}-"], TARGETS[name])
        atheris.Fuzz()


def passes(name, seconds):
    """Fuzzes one target in a child process, because libFuzzer exits the process that it runs in."""
    command = [sys.executable, "-m", "tests.system.fuzz", str(seconds), name]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    runs = re.search(r"^Done (\d+) runs", done.stdout, re.MULTILINE)
    if done.returncode or not runs:
        print(f"{done.stdout[-4000:]}\n{name}: FAILED. Any input that did it is in {FINDINGS}.", flush=True)
        return False
    print(f"{name}: {int(runs[1]):,} inputs in {seconds} s, no failure", flush=True)
    return True


def main(seconds="60", name=None):
    FINDINGS.mkdir(parents=True, exist_ok=True)
    if name:
        return fuzz(name, int(seconds))
    failed = [each for each in TARGETS if not passes(each, int(seconds))]
    return 1 if failed else 0


sys.exit(main(*sys.argv[1:]))
