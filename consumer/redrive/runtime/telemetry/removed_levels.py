"""Searches in the background for retries that are left in a removed or renamed level."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing

from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.consume.backlog import REMOVED_LEVEL_CURE, SEARCH_EVERY, RemovedLevelSearch
from redrive.adapters.log import log
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import MAIN, Names
from redrive.core.model.record import PartitionId


class RemovedLevelPoller:
    """Repeats the start-up check, because a replica with an older config can fill a level after it.

    Only the replica that owns the first source partition searches. So sums over replicas are right, and
    more replicas do not put more load on Kafka.
    """

    def __init__(self, cluster: Cluster, names: Names, owned: Callable[[], set[PartitionId]]) -> None:
        self._cluster = cluster
        self._search = RemovedLevelSearch(names)
        self._first_partition = PartitionId(MAIN, names.sources[0], 0)
        self._owned = owned
        self._retries: dict[str, int] = {}
        self._stopped = threading.Event()

    @property
    def retries(self) -> dict[str, int]:
        """The number of retries in each removed level's topic, as of the last search."""
        return self._retries if self._first_partition in self._owned() else {}

    def run(self) -> None:
        """Search until `stop` is called. This needs its own thread, which nothing waits for."""
        # A search can outlast the service. The clients that it was using must still be closed.
        with closing(self._cluster):
            while not self._stopped.wait(SEARCH_EVERY):
                if self._first_partition in self._owned():
                    self._poll()
                else:
                    self._retries = {}

    def stop(self) -> None:
        """Have `run` return."""
        self._stopped.set()

    def _poll(self) -> None:
        try:
            self._retries = self._search.run(self._cluster, self._stopped.is_set)
        except RedriveError as error:
            log(logging.WARNING, "Cannot look for retries in removed levels", cause=str(error))
            return
        for topic, count in self._retries.items():
            text = "Retries are left in a level that the config does not have"
            log(logging.ERROR, text, topic=topic, retries=count, cure=REMOVED_LEVEL_CURE)
