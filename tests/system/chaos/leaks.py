"""Samples a process's memory, threads and file descriptors to detect leaks."""

import threading
from contextlib import contextmanager
from pathlib import Path
from statistics import median

# Some growth is normal, because pools fill lazily and faults open and close connections.
ALLOWED_GROWTH = {"memory (MB)": 40, "threads": 10, "file descriptors": 20}


@contextmanager
def sampling(pid):
    """Yields a list, and appends a sample of the process to it every second."""
    samples, stop = [], threading.Event()

    def watch():
        while not stop.wait(1):
            samples.append(_sample(Path("/proc", str(pid))))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()


def medians_by_quarter(samples):
    """Returns each measure's median in each quarter of the run."""
    parts = [samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4] for n in range(4)]
    return {name: [round(median(each[name] for each in part)) for part in parts] for name in ALLOWED_GROWTH}


def leaks(samples):
    """Yields a line for each measure that grew too much. The first quarter is ignored as warm-up."""
    for name, (_, second, _, last) in medians_by_quarter(samples).items():
        if last - second > ALLOWED_GROWTH[name]:
            yield f"{name} grew from {second} to {last}"


def _sample(process):
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return {
        "memory (MB)": int(status["VmRSS"].split()[0]) / 1024,
        "threads": int(status["Threads"]),
        "file descriptors": len(list((process / "fd").iterdir())),
    }
