"""Operators' commands for waiting retries: run them now, or dead-letter them.

A command names fixed offsets. Obeying it again, as every new owner of a partition does, is harmless.
"""

from collections import defaultdict

from redrive.core.stored.ledger import Action, Entry
from redrive.core.util.ranges import includes


class PartitionCommands:
    """The commands that may still name an unfinished record of one partition."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, entry: Entry) -> None:
        """Remember a command from the ledger."""
        if entry.offsets:
            self._entries.append(entry)

    def actions_for(self, offset: int) -> set[Action]:
        """What operators have asked for the record at `offset`."""
        return {entry.action for entry in self._entries if includes(entry.offsets, offset)}

    def forget_below(self, offset: int) -> None:
        """Drop the commands that name only records below `offset`."""
        self._entries = [entry for entry in self._entries if entry.offsets[-1][1] > offset]


class Commands:
    """The commands for every partition. One may arrive before its partition is assigned."""

    def __init__(self) -> None:
        self._by_partition: dict[tuple[str, str, int], PartitionCommands] = defaultdict(PartitionCommands)

    def add(self, entry: Entry) -> None:
        """Remember a command from the ledger, for the partition that it names."""
        self.for_partition(entry.topic, entry.topic_id, entry.partition).add(entry)

    def for_partition(self, topic: str, topic_id: str, partition: int) -> PartitionCommands:
        """The partition's commands. Those that arrive later are added to the same object."""
        return self._by_partition[topic, topic_id, partition]
