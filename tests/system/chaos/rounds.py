"""One round of the chaos test: clean rolling restarts, then faults.

Both phases run under load. The guarantees are checked after each phase, once everything is committed.
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import Random

from tests.support.waiting import wait_until
from tests.system.chaos.faults import Faults
from tests.system.chaos.load import Load
from tests.system.chaos.recording import recorded
from tests.system.guarantees.checkers import violations
from tests.system.guarantees.history import History

SECONDS_BETWEEN_FAULTS = 3


@dataclass
class RoundResult:
    """The result of checking everything that has happened since the round began."""

    history: History
    dead_letters: Counter
    violations: dict


class Round:
    def __init__(self, deployment, *, seed):
        self._deployment = deployment
        self._rng = Random(seed)
        self._load = Load(deployment.kafka, Random(seed))

    def restart_cleanly(self):
        with self._load.running():
            for slot in range(3):
                self._deployment.restart(slot)
                self._deployment.wait_for_members()
        return self.check(clean=True)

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
        self._deployment.wait_for_commits()
        history, dead_letters = recorded(self._deployment)
        assert len(history.produced) >= self._load.sent, "Kafka itself lost some of the load"
        return RoundResult(history, dead_letters, violations(history, clean=clean))
