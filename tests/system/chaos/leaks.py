"""Watches a process for leaks."""

import threading
from contextlib import contextmanager
from pathlib import Path
from statistics import median

# Pools fill lazily, and connections come and go with the faults.
ALLOWED = {"memory (MB)": 40, "threads": 10, "file descriptors": 20}


@contextmanager
def watching(pid):
    """Yields a list that gains a sample every second."""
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


def quarters(samples):
    """For each measure, its median in each quarter of the run."""
    parts = [samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4] for n in range(4)]
    return {name: [round(median(each[name] for each in part)) for part in parts] for name in ALLOWED}


def leaks(samples):
    """The first quarter is the warm-up."""
    for name, (_, second, _, last) in quarters(samples).items():
        if last - second > ALLOWED[name]:
            yield f"{name} grew from {second} to {last}"


def _sample(process):
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return {
        "memory (MB)": int(status["VmRSS"].split()[0]) / 1024,
        "threads": int(status["Threads"]),
        "file descriptors": len(list((process / "fd").iterdir())),
    }
