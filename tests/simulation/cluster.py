"""Kafka in memory: partitions, and groups that store commits and fence former owners."""

from redrive.testing.memory import MemoryLog


class MemoryCluster:
    def __init__(self):
        self.logs = {}
        self.owners = {}
        self._commits = {}

    def create(self, topic, partitions):
        self.logs |= {(topic, number): MemoryLog(topic, number) for number in range(partitions)}

    def append(self, place, key, value, headers, now):
        return self.logs[place].append(key, value, headers, now).offset

    def append_marker(self, place):
        self.logs[place].end += 1

    def read(self, place, start):
        """The records from `start` on, and the offset at which the partition ends."""
        fetch = self.logs[place].fetch(0, start, 10**6)
        return fetch.records, fetch.end

    def join(self, group, place, member):
        self.owners[group, place] = member

    def commit(self, group, place, member, offset, metadata):
        """Tells whether it was accepted."""
        if accepted := self.owners.get((group, place)) is member:
            self._commits[group, place] = offset, metadata or None
        return accepted

    def committed(self, group, place):
        return self._commits.get((group, place), (0, None))
