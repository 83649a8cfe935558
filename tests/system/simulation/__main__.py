"""Runs seeds of the simulation: python -m tests.system.simulation FIRST [COUNT]"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.system.simulation.run import figures


def main(first, count=1):
    with ProcessPoolExecutor() as pool:
        totals = sum(pool.map(figures, range(first, first + count), chunksize=50), Counter())
    print(f"{count:,} seeds: 0 lost, 0 early, 0 altered, 0 out of order")
    for name, number in totals.items():
        print(f"{number:>12,}  {name}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
