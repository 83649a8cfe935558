"""The soak: python -m tests.system.chaos [RECORDS FAULTS SEED].

The seed fixes the load and faults, not timing.
"""

import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

from tests.system.chaos.deployment import running
from tests.system.chaos.faults import schedule
from tests.system.chaos.leaks import leaks, quarters, watching
from tests.system.chaos.rounds import Round
from tests.system.guarantees.checkers import ALWAYS, repeats


def soak(records=200_000, faults=100, seed=1):
    began, directory = time.monotonic(), Path(tempfile.mkdtemp(prefix="redrive-chaos-"))
    planned = schedule(faults, Random(seed))

    def say(text):
        print(f"{time.monotonic() - began:4.0f} s  {text}", flush=True)

    say(f"python -m tests.system.chaos {records} {faults} {seed}; a failure leaves its logs in {directory}")
    with running(directory) as deployment:
        round_ = Round(deployment, seed=seed)
        clean = round_.restart_cleanly()
        say(f"clean restarts: {_figures(clean)}")
        deployment.shorten_sessions()
        with watching(deployment.slots[0].pid) as samples:
            round_.suffer(planned, records=records)
            say(f"{faults} faults: {_counts(Counter(fault.__name__ for fault in planned))}")
            deployment.wait_for_commits()
        verdict = round_.judge()
    say(f"in all: {_figures(verdict)}")
    say(f"starts refused during a fault, and tried again: {deployment.refused_starts}")
    for name, medians in quarters(samples).items():
        say(f"{name} of the long-lived replica, by quarter: {medians}")
    found = [*clean.violations.values(), *verdict.violations.values(), list(leaks(samples))]
    if problems := [line for lines in found for line in lines[:10]]:
        sys.exit("\n".join(problems))
    shutil.rmtree(directory)


def _figures(verdict):
    history = verdict.history
    sizes = {"records": len(history.produced), "calls": len(history.calls), "forwards": len(history.forwards)}
    broken = {each.__name__: len(verdict.violations.get(each.__name__, [])) for each in ALWAYS}
    # The history holds no marks, so this checker has nothing to judge.
    del broken["run_though_marked"]
    repeated = {"repeats": len(list(repeats(history)))}
    letters = {"crashed": 0, **verdict.dead_letters}
    return f"{_counts(sizes | broken | repeated)}; dead letters: {_counts(letters)}"


def _counts(counts):
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())


if __name__ == "__main__":
    soak(*map(int, sys.argv[1:]))
