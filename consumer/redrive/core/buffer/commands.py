"""Operators' commands to waiting retries.

They name fixed offsets, so obeying one again, as every new owner of a partition does, is harmless.
"""

from redrive.core.stored.ledger import Entry


class Commands:
    def __init__(self) -> None:
        self._entries: dict[tuple[str, str, int], list[Entry]] = {}

    def add(self, entry: Entry) -> None:
        if entry.offsets:
            self.of(entry.topic, entry.topic_id, entry.partition).append(entry)

    def of(self, topic: str, topic_id: str, partition: int) -> list[Entry]:
        """The list itself, which follows later commands."""
        return self._entries.setdefault((topic, topic_id, partition), [])


def forget_below(entries: list[Entry], offset: int) -> None:
    entries[:] = [each for each in entries if each.offsets[-1][1] > offset]
