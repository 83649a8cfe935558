"""Kafka in memory: partitions, and groups that store commits and fence former owners. And a scratch file."""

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


class MemoryScratch:
    def __init__(self, full=lambda: False):
        self.slots = {}
        self._full = full

    def put(self, pieces):
        if self._full():
            return False
        self.slots |= {slot: self.slots.get(slot, b"") + piece for slot, piece in pieces.items()}
        return True

    def take(self, slot):
        return self.slots.pop(slot, b"")

    def drop(self, slots):
        for slot in slots:
            self.take(slot)

    def close(self):
        self.slots.clear()
