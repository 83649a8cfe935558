"""The note that carries a strictly ordered message's attempts through a handover."""

from typing import NamedTuple

from redrive.core.envelope import Envelope


class Note(NamedTuple):
    partition: int
    offset: int
    attempts: int
    first_failed: int
    level: int
    due: int

    @classmethod
    def of(cls, envelope: Envelope, level: int, due: int) -> "Note":
        origin = envelope.origin
        return cls(origin.partition, origin.offset, envelope.attempts, envelope.first_failed, level, due)

    @classmethod
    def decode(cls, text: str) -> "Note | None":
        try:
            return cls(*map(int, text.split(",")))
        except (TypeError, ValueError):
            return None

    def encode(self) -> str:
        return ",".join(map(str, self))
