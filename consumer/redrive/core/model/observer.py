"""The events that the engine reports, for logs and metrics."""

from collections.abc import Callable
from functools import partial

from redrive.core.model.envelope import Envelope
from redrive.core.model.record import Origin, PartitionId, Record
from redrive.core.model.work import Call, Delivery, Faults, Forward, Output, Result


class Observer:
    """Ignores every event. Subclasses override those that they need.

    The methods run inside the engine, so they must be quick.
    """

    def called(self, call: Call, faults: Faults, seconds: float) -> None:
        """A call has ended, and is not reported with `first_attempts_succeeded`."""

    def first_attempts_succeeded(self, results: list[Result]) -> None:
        """These calls of one handler on `main` have succeeded. It is used for speed, where it can be."""

    def replay_called(self, call: Call, faults: Faults) -> None:
        """A call has ended that held a record whose replay wants to be told of its outcome."""

    def unmatched(self, record: Record) -> None:
        """A record matches no handler's `when`."""

    def selector_unmatched(self, setting: str, selector: str, records: int) -> None:
        """A selector has found nothing in the first records."""

    def dropped(self, delivery: Delivery, envelope: Envelope, rule: str) -> None:
        """A DLQ rule has dropped a message that would have become a dead letter."""

    def rule_failed(self, delivery: Delivery, envelope: Envelope, error: BaseException) -> None:
        """A DLQ rule raised an error, so the dead letter is saved."""

    def duplicate(self, delivery: Delivery, handler: str) -> None:
        """A message was skipped, because the idempotency store has it marked as done."""

    def superseded(self, delivery: Delivery, handler: str) -> None:
        """A message was dropped under `ordering: latest`, because a newer one of its key has succeeded."""

    def deferred(self, delivery: Delivery, envelope: Envelope, level: int) -> None:
        """The handler has deferred a message, which waits on `level`."""

    def moved(self, delivery: Delivery, envelope: Envelope) -> None:
        """A message goes to the waiting topic, because an earlier message of its key is unfinished."""

    def holding_changed(self, handler: str, is_holding: bool, is_idle: bool = False) -> None:
        """The adaptive breaker has begun or ceased to hold. `is_idle` if it ceased for lack of traffic."""

    def probe_repeated(self, delivery: Delivery, handler: str) -> None:
        """A breaker's probe has failed. Its message stays due, and has spent no attempt."""

    def tenant_breaker_changed(self, handler: str, tenant: str, is_holding: bool, error: str) -> None:
        """A tenant's own breaker has begun or ceased to hold its records. `error` is its last failure."""

    def directive_changed(self, description: str, is_in_force: bool) -> None:
        """An operator's pause, limit or bypass of the breakers has begun or ended."""

    def breaker_changed(self, handler: str, level: int, state: str) -> None:
        """The result of a call has opened or closed a breaker."""

    def routed(self, delivery: Delivery, envelope: Envelope, level: int | None) -> None:
        """A message has failed. It goes to `level`, or to the DLQ if that is `None`."""

    def gave_up(self, delivery: Delivery, envelope: Envelope) -> None:
        """A message goes to the DLQ. This follows `routed`, for observers that ignore retries."""

    def forwarded(self, forward: Forward, stored_at: Origin) -> None:
        """The broker has acknowledged a forward, and `stored_at` is where the copy is."""

    def refused(self, forward: Forward, cause: str) -> None:
        """A forward has failed, and will be tried again."""

    def published(self, output: Output) -> None:
        """The broker has acknowledged a record that a handler published."""

    def output_refused(self, output: Output, cause: str) -> None:
        """The broker has not taken a record that a handler published."""

    def gap(self, partition: PartitionId, offsets: int) -> None:
        """Kafka has deleted records that were not finished."""

    def restarted(self, partition: PartitionId) -> None:
        """A partition is read from its beginning, because its topic has a new id."""


class Observers(Observer):
    """Passes each event to those of several observers that override its method."""

    def __init__(self, *observers: Observer) -> None:
        self.connect(*observers)

    def connect(self, *observers: Observer) -> None:
        """Replace the observers."""
        for event, default in vars(Observer).items():
            if event.startswith("_"):
                continue
            listeners = [
                getattr(each, event) for each in observers if getattr(type(each), event) is not default
            ] or [getattr(Observer(), event)]
            # A single listener is called directly, because some events come for every record.
            setattr(self, event, listeners[0] if len(listeners) == 1 else partial(_notify, listeners))


def _notify(listeners: list[Callable[..., None]], *arguments: object) -> None:
    for listener in listeners:
        listener(*arguments)
