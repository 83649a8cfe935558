"""Runs the long chaos test: python -m tests.system.chaos [RECORDS FAULTS SEED]

The seed determines the load and the faults, but not their timing.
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
from tests.system.chaos.leaks import leaks, medians_by_quarter, sampling
from tests.system.chaos.rounds import Round
from tests.system.guarantees.checkers import ALWAYS, repeats


def soak(records=200_000, faults=100, seed=1):
    began, directory = time.monotonic(), Path(tempfile.mkdtemp(prefix="redrive-chaos-"))
    planned = schedule(faults, Random(seed))

    def report(text):
        print(f"{time.monotonic() - began:4.0f} s  {text}", flush=True)

    report(
        f"python -m tests.system.chaos {records} {faults} {seed}; a failure leaves its logs in {directory}"
    )
    with running(directory) as deployment:
        round_ = Round(deployment, seed=seed)
        clean = round_.restart_cleanly()
        report(f"clean restarts: {_figures(clean)}")
        deployment.shorten_sessions()
        with sampling(deployment.slots[0].pid) as samples:
            round_.run_with_faults(planned, records=records)
            report(f"{faults} faults: {_counts(Counter(fault.__name__ for fault in planned))}")
            deployment.wait_for_commits()
        result = round_.check()
    report(f"in all: {_figures(result)}")
    report(f"starts refused during a fault, and tried again: {deployment.refused_starts}")
    for name, medians in medians_by_quarter(samples).items():
        report(f"{name} of the long-lived replica, by quarter: {medians}")
    found = [*clean.violations.values(), *result.violations.values(), list(leaks(samples))]
    if problems := [line for lines in found for line in lines[:10]]:
        sys.exit("\n".join(problems))
    shutil.rmtree(directory)


def _figures(result):
    history = result.history
    sizes = {"records": len(history.produced), "calls": len(history.calls), "forwards": len(history.forwards)}
    broken = {each.__name__: len(result.violations.get(each.__name__, [])) for each in ALWAYS}
    # This history does not record done marks, so the checker has nothing to check.
    del broken["run_though_marked"]
    repeated = {"repeats": len(list(repeats(history)))}
    letters = {"crashed": 0, **result.dead_letters}
    return f"{_counts(sizes | broken | repeated)}; dead letters: {_counts(letters)}"


def _counts(counts):
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())


if __name__ == "__main__":
    soak(*map(int, sys.argv[1:]))
