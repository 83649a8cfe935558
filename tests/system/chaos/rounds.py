"""One round of the chaos test: clean rolling restarts, then faults.

Both phases run under load. The guarantees are checked after each phase, once everything is committed.
"""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random

from redrive import Config, DeadLetters
from tests.support.waiting import wait_until
from tests.system.chaos.faults import Faults
from tests.system.chaos.load import Load
from tests.system.chaos.recording import recorded
from tests.system.guarantees.checkers import ALWAYS, repeats, violations
from tests.system.guarantees.history import History

SECONDS_BETWEEN_FAULTS = 3
SECONDS_BETWEEN_REPLAYS = 1


@dataclass
class RoundResult:
    """The result of checking everything that has happened since the round began."""

    history: History
    dead_letters: Counter
    violations: dict

    @property
    def repeats(self):
        return len(list(repeats(self.history)))

    @property
    def problems(self):
        """The first few violations that each checker found."""
        return [line for lines in self.violations.values() for line in lines[:10]]

    def figures(self):
        history = self.history
        sizes = {
            "records": len(history.produced),
            "calls": len(history.calls),
            "forwards": len(history.forwards),
        }
        broken = {each.__name__: len(self.violations.get(each.__name__, [])) for each in ALWAYS}
        # This history does not record done marks, so the checker has nothing to check.
        del broken["run_though_marked"]
        letters = {"crashed": 0, **self.dead_letters}
        return f"{counts(sizes | broken | {'repeats': self.repeats})}; dead letters: {counts(letters)}"


def counts(by_name):
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in by_name.items())


class Round:
    def __init__(self, deployment, *, seed):
        self.clean_restarts = 0
        self._deployment = deployment
        self._rng = Random(seed)
        self._load = Load(deployment.kafka, Random(seed))

    def restart_cleanly(self, *, backlog, records=0):
        """Restarts the replicas in turn, each with a full buffer, while `backlog` records wait in Kafka.

        It goes on until every replica has been restarted and `records` have been committed. Meanwhile
        dead letters hold their keys, and an operator replays them.
        """
        with _replaying(self._deployment):
            with self._load.keeping_backlog(backlog):
                while self.clean_restarts < 3 or self._load.sent - backlog < records:
                    slot = self.clean_restarts % 3
                    self._deployment.wait_for_full_buffer(slot)
                    self._deployment.restart(slot)
                    self._deployment.wait_for_members()
                    self.clean_restarts += 1
            self._deployment.wait_for_commits()
        result = self.check(clean=True)
        assert result.history.replays, "No dead letter was replayed."
        return result

    def run_with_faults(self, schedule, *, records=0):
        """Injects the faults. The load runs until the last has ended and `records` more have been sent."""
        self._deployment.faults_started = True
        faults, injected = Faults(self._deployment), []
        seconds, wanted = SECONDS_BETWEEN_FAULTS * len(schedule), self._load.sent + records
        with self._load.running(records, seconds), ThreadPoolExecutor(len(schedule)) as pool:
            for fault in schedule:
                time.sleep(SECONDS_BETWEEN_FAULTS * self._rng.uniform(0.5, 1.5))
                for each in filter(lambda each: each.done(), injected):
                    each.result()
                injected.append(pool.submit(fault, faults, Random(self._rng.random())))
            for each in injected:
                each.result()
            wait_until(lambda: self._load.sent >= wanted, seconds + 60)

    def check(self, *, clean=False):
        return check(self._deployment, self._load, clean=clean)


@contextmanager
def _replaying(deployment):
    """Replays the pending dead letters again and again, until the `with` block ends."""
    stop, direct = threading.Event(), {"kafka": {"bootstrap.servers": deployment.kafka.address}}

    def replay():
        with DeadLetters(Config(**deployment.settings(port=0) | direct)) as dead_letters:
            while not stop.wait(SECONDS_BETWEEN_REPLAYS):
                dead_letters.replay()

    with ThreadPoolExecutor(1) as pool:
        replaying = pool.submit(replay)
        try:
            yield
        finally:
            stop.set()
            replaying.result()


def check(deployment, load, *, clean, ordering="strict"):
    """Waits until everything is committed, and runs the checkers. If `clean`, a repeat is a violation."""
    deployment.wait_for_commits()
    history, dead_letters = recorded(deployment)
    history.ordering, history.holds_keys = ordering, deployment.holds_keys
    assert len(history.produced) >= load.sent, "Kafka itself lost some of the load"
    return RoundResult(history, dead_letters, violations(history, clean=clean))
