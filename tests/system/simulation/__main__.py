"""Runs seeds of the simulation: python -m tests.system.simulation FIRST [COUNT]"""

import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.system.simulation.run import figures


def figures_or_failure(seed):
    """A seed that fails is reported at once, and does not end the run."""
    try:
        return figures(seed)
    except Exception:
        traceback.print_exc()
        return Counter(failed=1)


def main(first, count=1):
    with ProcessPoolExecutor() as pool:
        totals = sum(pool.map(figures_or_failure, range(first, first + count), chunksize=50), Counter())
    if totals["failed"]:
        sys.exit(f"{totals['failed']:,} of {count:,} seeds failed.")
    print(f"{count:,} seeds: 0 lost, 0 early, 0 altered, 0 out of order")
    for name, number in totals.items():
        print(f"{number:>12,}  {name}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
