"""Kafka topics in memory."""

from msgspec.structs import replace

from redrive.core.model.record import Fetch, PartitionId, RawHeaders, Record, make_record


class MemoryLog:
    """One partition."""

    def __init__(self, topic: str, number: int = 0) -> None:
        self.topic = topic
        self.number = number
        self.records: dict[int, Record] = {}
        self.start = self.end = 0

    def append(self, key: bytes | None, value: bytes | None, headers: RawHeaders, now: float) -> Record:
        """Store a record at the next offset, and return it."""
        record = make_record(self.topic, self.number, self.end, int(now * 1000), key, value, tuple(headers))
        self.records[self.end] = record
        self.end += 1
        return record

    def delete_below(self, offset: int) -> None:
        """Delete the records below `offset`, as retention would."""
        for deleted in range(self.start, offset):
            del self.records[deleted]
        self.start = max(self.start, offset)

    def fetch(self, level: int, start: int, limit: int) -> Fetch:
        """Read up to `limit` offsets from `start`, for the stage of `level`."""
        end = min(self.end, start + limit)
        # The engine changes the records that it is given, so it gets copies, as from a real client.
        records = [replace(self.records[offset]) for offset in range(start, end) if offset in self.records]
        return Fetch(PartitionId(level, self.topic, self.number), start, end, records)


class MemoryTopics(dict[str, MemoryLog]):
    """Topics of one partition, made when they are first named."""

    def __missing__(self, topic: str) -> MemoryLog:
        return self.setdefault(topic, MemoryLog(topic))
