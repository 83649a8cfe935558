"""Lists the retries that wait, from the events that the engine reports."""

from typing import NamedTuple

from redrive.core.model.envelope import Envelope
from redrive.core.model.observer import Observer
from redrive.core.model.plan import Names
from redrive.core.model.record import Origin, Record
from redrive.core.model.work import Call, Delivery, Forward
from redrive.core.stored.header_block import HeaderBlock


class Entry(NamedTuple):
    """One retry that waits. `due` is in epoch milliseconds."""

    due: int
    handler: str
    stage: str
    delivery: Delivery


class WaitingList(Observer):
    """Holds each retry from the time that it is routed until it runs or is skipped.

    The topics cannot provide this list, because a retry in place under strict order is on no retry topic.
    """

    def __init__(self, names: Names) -> None:
        self._stages = names.stages
        self._levels = {topic: level for level in range(len(names.stages)) for topic in names.topics(level)}
        self._entries: dict[tuple[str, Origin], Entry] = {}
        self.dropped_as_old: list[tuple[str, Delivery]] = []
        """The handler and the delivery of each message that was superseded."""

    def by_due_time(self) -> list[Entry]:
        return sorted(self._entries.values(), key=lambda entry: entry.due)

    def replayed(self, record: Record) -> None:
        """A replay has written a record to a retry topic. It waits if a breaker or a limit holds it back."""
        block, level = HeaderBlock(record), self._levels[record.topic]
        self._add(level, Delivery(block.stripped(), None, None, level), block.envelope())

    def started(self, call: Call) -> None:
        for delivery in call.deliveries:
            self._remove(delivery, call.handler)

    def routed(self, delivery: Delivery, envelope: Envelope, level: int | None) -> None:
        if level is None:
            self._remove(delivery, envelope.handler)
        else:
            # The retry stays on the stage that read it, unless a forward follows.
            self._add(delivery.level, delivery, envelope)

    def forwarded(self, forward: Forward, stored_at: Origin) -> None:
        if not forward.envelope.reason:
            self._add(self._levels[forward.topic], forward.delivery, forward.envelope)

    def duplicate(self, delivery: Delivery, handler: str) -> None:
        self._remove(delivery, handler)

    def deferred(self, delivery: Delivery, envelope: Envelope, level: int) -> None:
        self._add(delivery.level, delivery, envelope)

    def superseded(self, delivery: Delivery, handler: str) -> None:
        self._remove(delivery, handler)
        self.dropped_as_old.append((handler, delivery))

    def _add(self, level: int, delivery: Delivery, envelope: Envelope) -> None:
        assert envelope.due is not None
        retry = Delivery(delivery.record, envelope, delivery.identity, level)
        entry = Entry(envelope.due, envelope.handler, self._stages[level], retry)
        self._entries[envelope.handler, envelope.origin] = entry

    def _remove(self, delivery: Delivery, handler: str) -> None:
        self._entries.pop((handler, delivery.origin), None)
