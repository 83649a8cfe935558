"""How a stage's buffer is divided among its partitions."""

from redrive.core.buffer.offset_tracker import OffsetTracker


class BufferShare:
    """The most that one partition may hold in memory.

    Every partition of a stage gets an equal share, so a blocked partition cannot take another's room.
    A record may be larger than what is left of a share, or than a whole share. The partition then borrows
    the difference. All partitions together may borrow one buffer's worth, or one record of any size.
    """

    def __init__(self, records: int, size: int) -> None:
        self._total_records, self._total_bytes = records, size
        self._partitions = 1
        # For each partition that may be above its share: the size of a record that it has been promised
        # room for and has yet to fetch, or 0.
        self._borrowers: dict[OffsetTracker, int] = {}

    @property
    def records(self) -> float:
        """One partition's share, in records."""
        return self._total_records / self._partitions

    @property
    def bytes(self) -> float:
        """One partition's share, in bytes."""
        return self._total_bytes / self._partitions

    def divide_among(self, partitions: int) -> None:
        """The stage now owns this many partitions."""
        self._partitions = max(partitions, 1)

    def request(self, tracker: OffsetTracker, size: int, *, reserve: bool = False) -> bool:
        """Whether a partition may take `size` more bytes.

        `reserve` keeps the room until its next fetch.
        """
        share = self.bytes
        if tracker.bytes + size <= share:
            return True
        if size > self._borrowers.get(tracker, 0):
            self._borrowers = {
                each: reserved for each, reserved in self._borrowers.items() if each.bytes + reserved > share
            }
            others = [
                each.bytes + reserved for each, reserved in self._borrowers.items() if each is not tracker
            ]
            borrowed = sum(others) + tracker.bytes + size - share * (len(others) + 1)
            if others and borrowed > self._total_bytes:
                return False
        self._borrowers[tracker] = size if reserve else 0
        return True

    def end_reservation(self, tracker: OffsetTracker) -> None:
        """The partition has been fetched, so a record that room was reserved for has come or is gone."""
        if tracker in self._borrowers:
            self._borrowers[tracker] = 0

    def forget(self, tracker: OffsetTracker) -> None:
        """A partition has been handed over, so what it borrowed is free."""
        self._borrowers.pop(tracker, None)
