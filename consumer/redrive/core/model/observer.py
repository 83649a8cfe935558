"""How the engine tells of what happens, for logs and metrics."""

from collections.abc import Callable
from functools import partial

from redrive.core.model.envelope import Envelope
from redrive.core.model.record import PartitionId, Record
from redrive.core.queues.job import Call, Faults, Forward, Job


class Observer:
    """Hears everything and does nothing. Its methods run inside the engine, so they must be quick."""

    def called(self, call: Call, faults: Faults, seconds: float) -> None:
        """A call has ended."""

    def unmatched(self, record: Record) -> None:
        """No handler's `when` holds for a record."""

    def dropped(self, job: Job, envelope: Envelope, rule: str) -> None:
        """A DLQ rule has dropped what would have been a dead letter."""

    def rule_failed(self, job: Job, envelope: Envelope, error: BaseException) -> None:
        """A DLQ rule could not decide, so the dead letter is saved."""

    def duplicate(self, job: Job, handler: str) -> None:
        """A message was skipped, because it is marked done."""

    def breaker_changed(self, handler: str, level: int, state: str) -> None:
        """An outcome has opened or closed a breaker."""

    def routed(self, job: Job, envelope: Envelope, level: int | None) -> None:
        """A job has failed, and is bound for a level or else the DLQ."""

    def forwarded(self, forward: Forward) -> None:
        """The broker has acknowledged a forward."""

    def refused(self, forward: Forward, cause: str) -> None:
        """A forward has failed, and will be tried again."""

    def gap(self, partition: PartitionId, offsets: int) -> None:
        """Kafka has deleted records that were not finished."""


class Observers(Observer):
    """Tells each event to those of several observers that listen for it."""

    def __init__(self, *observers: Observer) -> None:
        for event, deaf in vars(Observer).items():
            if event.startswith("_"):
                continue
            listeners = [getattr(each, event) for each in observers if getattr(type(each), event) is not deaf]
            # A lone listener is called directly, as `called` comes for every record.
            setattr(self, event, listeners[0] if len(listeners) == 1 else partial(_tell, listeners))


def _tell(listeners: list[Callable[..., None]], *arguments: object) -> None:
    for listener in listeners:
        listener(*arguments)
