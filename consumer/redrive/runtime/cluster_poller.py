"""Polls the cluster for what the stages' consumers do not see: operators' commands and recreated topics."""

import logging
import threading
from collections.abc import Callable
from itertools import count

from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.consume.reader import Reader
from redrive.adapters.kafka.ledger import LedgerReader
from redrive.adapters.log import Throttle
from redrive.adapters.memory import release_memory
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import Names, ledger_of
from redrive.core.stored.ledger import Entry

_POLL_EVERY = 2.0
_POLLS_PER_RELEASE = 5


class ClusterPoller:
    """Passes new commands to `commanded`, and the topics' current ids to the readers."""

    def __init__(
        self,
        cluster: Cluster,
        names: Names,
        readers: list[Reader],
        commanded: Callable[[Entry], None],
        throttle: Throttle,
    ) -> None:
        self._cluster = cluster
        self._readers = readers
        self._commanded = commanded
        self._throttle = throttle
        self._topics = [topic for reader in readers for topic in names.topics(reader.level)]
        self._ledger = LedgerReader(cluster, names.group, map(ledger_of, names.dlqs()))
        self._stopped = threading.Event()

    def run(self) -> None:
        """Poll every few seconds, until `stop` is called."""
        for polls in count(1):
            if self._stopped.wait(_POLL_EVERY):
                return
            self.poll()
            if not polls % _POLLS_PER_RELEASE:
                release_memory()

    def poll(self) -> None:
        """Poll once. A failure is only logged, because the next poll finds the same commands."""
        try:
            topic_ids = {name: topic.id for name, topic in self._cluster.topics(self._topics).items()}
            for reader in self._readers:
                reader.update_topic_ids(topic_ids)
            for entry in self._ledger.read():
                if entry.action.is_command:
                    self._commanded(entry)
        except RedriveError as error:
            self._throttle.log(logging.WARNING, "Cannot look for operators' commands", cause=str(error))

    def stop(self) -> None:
        """Have `run` return."""
        self._stopped.set()
