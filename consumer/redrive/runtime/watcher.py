"""Notices a topic that was deleted and created again, which a consumer alone can miss."""

import threading
from contextlib import suppress

from redrive.adapters.kafka.cluster import Cluster
from redrive.adapters.kafka.reader import Reader
from redrive.core.errors import RedriveError
from redrive.core.plan import Names

_EVERY = 5.0


class Watcher:
    def __init__(self, cluster: Cluster, names: Names, readers: list[Reader]) -> None:
        self._cluster = cluster
        self._readers = readers
        self._topics = [topic for reader in readers for topic in names.topics(reader.level)]
        self._stopped = threading.Event()

    def run(self) -> None:
        while not self._stopped.wait(_EVERY):
            with suppress(RedriveError):  # the readers tell of an outage
                logs = {name: topic.id for name, topic in self._cluster.topics(self._topics).items()}
                for reader in self._readers:
                    reader.notice(logs)

    def stop(self) -> None:
        self._stopped.set()
