"""Prints the benchmark's results. `rows` is {row name: {label: (unit, figures)}}.

A label is a system's name, which may be followed by a note on its set-up in brackets.
"""

from itertools import cycle
from statistics import median

from benchmarks.peers import PEERS

EMPTY, BATCH, FAILS_ONCE = "Empty handler", "Empty batch handler", "Every record fails once"
IO, ASYNC_IO = "10 ms of I/O, 64 at once", "50 ms of async I/O, 1,000 at once"
CPU = "5 ms of CPU a record"
RARE_FAILURES = "10 ms of I/O on 100,000 keys, 1% failing once, retried after 1s"
STATUS, TENANTS = "`status` with {:,} retries waiting", "Empty handler on records of {:,} tenants"
BY_KEY, STRICT = "Redrive, ordering: key", "Redrive, strict"
LIMITS = {IO: 64 / 0.01, ASYNC_IO: 1000 / 0.05}


def _against(row, system, other):
    return f"{row}: {system} against {other}", (row, system), (row, other)


# Each ratio has a name, the row and system of its numerator, and those of its denominator.
TARGETS = [
    _against(CPU, "two processes", "one process"),
    _against(IO, "Redrive", "the limit"),
    _against(ASYNC_IO, "Redrive", "the limit"),
    (f"{EMPTY}: strict against ordering: key", (EMPTY, "Redrive"), (EMPTY, BY_KEY)),
    _against(EMPTY, "Redrive", "bare loop"),
    _against(EMPTY, "Redrive", "Spring Kafka"),
    _against(RARE_FAILURES, "Redrive", "Parallel Consumer"),
    (f"{FAILS_ONCE}: {BY_KEY} against its empty handler", (FAILS_ONCE, BY_KEY), (EMPTY, BY_KEY)),
    _against(FAILS_ONCE, STRICT, "Prosody"),
]
OTHER_RATIOS = [
    _against(TENANTS.format(100_000), "with `tenant`", "without"),
    _against(EMPTY, "Redrive, async", "bare loop"),
    _against(EMPTY, "Redrive, with Redis", "bare loop"),
    *(_against(row, peer, "the limit") for row in LIMITS for peer in ("Spring Kafka", "Parallel Consumer")),
    *(_against(FAILS_ONCE, BY_KEY, peer) for peer in ("Spring Kafka", "Prosody", "bare retry loop")),
    (
        f"{FAILS_ONCE}: bare retry loop against bare loop",
        (FAILS_ONCE, "bare retry loop"),
        (EMPTY, "bare loop"),
    ),
]


def format_number(number):
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.2f}"


def print_figures(rows):
    print("| Work | Who | Median | Range |\n|---|---|---|---|")
    for row, results in rows.items():
        for label, (unit, figures) in results.items() if row != "lateness" else ():
            system, bracket, note = label.partition(" (")
            version = f" {PEERS[system].version()}" if system in PEERS else ""
            who, spread = f"{system}{version}{bracket}{note}", _range(figures, format_number)
            print(f"| {row} | {who} | {format_number(median(figures))} {unit} | {spread} |")


def print_ratios(rows, ratios):
    """Prints each ratio whose two sides were measured. It pairs the first runs, and so on."""
    measured = {(row, "the limit"): [limit] for row, limit in LIMITS.items()} | {
        (row, label.partition(" (")[0]): figures
        for row, results in rows.items()
        for label, (_, figures) in results.items()
    }
    lines = []
    for name, *sides in ratios:
        above, below = map(measured.get, sides)
        if above and below and all(below):
            pairs = [a / b for a, b in zip(above, cycle(below))]
            lines.append(f"| {name} | {median(pairs):.3f} | {_range(pairs, '{:.3f}'.format)} |")
    if lines:
        print("\n| Ratio | Median | Range |\n|---|---|---|", *lines, "", sep="\n")


def _range(figures, as_text):
    return f"{as_text(min(figures))} to {as_text(max(figures))}" if len(figures) > 1 else "one run"
