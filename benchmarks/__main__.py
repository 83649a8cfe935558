"""Runs the benchmarks, prints their table and draws the plots."""

import argparse
import sys
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from benchmarks.kafka import kafka_address
from benchmarks.peers import PEERS
from benchmarks.plots import draw
from benchmarks.runner import Runner
from benchmarks.sections import SECTIONS


def format_number(number):
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.1f}"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--runs", type=int, default=3, help="of each section but million and overload")
    options = parser.parse_args()
    if unknown := set(options.sections) - SECTIONS.keys():
        parser.error(f"{', '.join(unknown)} is not a section. Choose from {', '.join(SECTIONS)}.")
    rows = defaultdict(dict)
    with ExitStack() as stack:
        runner = Runner(stack.enter_context(kafka_address()), options.runs)
        stack.callback(runner.delete)
        for name in options.sections or SECTIONS:
            for row, who, unit, figure in SECTIONS[name](runner):
                rows[row].setdefault(who, (unit, []))[1].append(figure)
                if unit != "percentiles":
                    print(f"{row}, {who}: {format_number(figure)} {unit}", file=sys.stderr, flush=True)
    print("| Work | Who | Median | Range |\n|---|---|---|---|")
    for row, results in rows.items():
        for who, (unit, figures) in results.items() if row != "lateness" else ():
            version = f" {PEERS[who].version()}" if who in PEERS else ""
            spread = (
                f"{format_number(min(figures))} to {format_number(max(figures))}"
                if len(figures) > 1
                else "one run"
            )
            print(f"| {row} | {who}{version} | {format_number(median(figures))} {unit} | {spread} |")
    draw(rows)


if __name__ == "__main__":
    main()
