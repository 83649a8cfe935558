"""How a stage's buffer is divided among its partitions."""


class BufferShare:
    """The most that one partition may hold in memory.

    Every partition of a stage gets an equal share, so a blocked partition cannot take another's room.
    """

    def __init__(self, records: int, size: int) -> None:
        self._total = records, size
        self._partitions = 1

    @property
    def records(self) -> float:
        return self._total[0] / self._partitions

    @property
    def bytes(self) -> float:
        return self._total[1] / self._partitions

    def divide_among(self, partitions: int) -> None:
        self._partitions = max(partitions, 1)
