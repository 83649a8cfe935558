"""Describes each stored copy of a message as an event of its timeline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from redrive.core.model.dead_letter import FailedRecord
from redrive.core.model.failure import DEFERRAL
from redrive.core.model.record import Record
from redrive.core.stored.ledger import Action, Entry
from redrive.core.util.units import format_time, to_datetime
from redrive.ops.base.display import error_line
from redrive.ops.reading.retries import Retry

_STATES = {Action.REPLAY: "replayed", Action.DISCARD: "discarded"}


@dataclass(frozen=True)
class TimelineEvent:
    """One thing that the stored data shows about a message.

    Attributes:
        at: When it happened, in UTC. For a record of a source topic, this is the record's timestamp.
        origin: The message, as the `TOPIC:PARTITION:OFFSET` at which it first arrived.
        id: The record that shows the event. For a dead letter, this is its id.
        key: The message's key as text.
        stage: `main`, the name of a level, `retry-waiting` or `dlq`.
        state: `unread`, `unfinished` or `finished` on `main`; `waiting` or `finished` on a level; `dead`,
            `replayed` or `discarded` in the DLQ.
        detail: A sentence with the error, the due time or the operator.
        handler: The handler that the event concerns. It is empty if it concerns all of them.
        due: When a waiting retry is due, or else `None`.
        by: Who replayed or discarded it. Otherwise it is empty.
        behind: The id of the record that a message of the waiting topic waits for, or else `None`.
    """

    at: datetime
    origin: str
    id: str
    key: str
    stage: str
    state: str
    detail: str
    handler: str = ""
    due: datetime | None = None
    by: str = ""
    behind: str | None = None


def source_event(record: Record, key: str, state: str) -> TimelineEvent:
    """Return the event of a record on a source topic."""
    detail = {
        "unread": "Produced. The group's last commit has not reached it.",
        "unfinished": "Produced and read. The group's last commit shows it as unfinished.",
        "finished": "Produced. The group is done with it on this topic.",
    }[state]
    id = str(record.location)
    return TimelineEvent(to_datetime(record.timestamp), id, id, key, "main", state, detail)


def level_event(retry: Retry, key: str, *, is_finished: bool) -> TimelineEvent:
    """Return the event of a record on a level, or in the waiting topic."""
    envelope, at, due = retry.envelope, retry.failed_at, None if is_finished else retry.due
    if not envelope.failures:
        detail = "Moved here, because an earlier message of its key was unfinished."
    elif retry.error_type == DEFERRAL:
        detail = "The handler deferred it."
    elif envelope.replayed_at and not envelope.attempts:
        at, detail = to_datetime(envelope.replayed_at), "A replay sent it here."
    else:
        detail = f"Attempt {envelope.attempts} failed with {error_line(retry).rstrip('.')}."
    if is_finished:
        detail += f" The {'level' if retry.due else 'stage'} is done with it."
    else:
        detail += f" Due at {format_time(due)}." if due else f" {retry.cause}."
    state, behind = "finished" if is_finished else "waiting", retry.behind and retry.behind.id
    origin = str(envelope.origin)
    return TimelineEvent(
        at, origin, retry.id, key, retry.stage, state, detail, retry.handler, due, behind=behind
    )


def dlq_events(letter: FailedRecord, key: str, entries: Iterable[Entry]) -> Iterator[TimelineEvent]:
    """Yield the event of a dead letter, and one for each replay or discard of it."""
    detail = (
        f"Dead-lettered as {letter.reason} after attempt {letter.envelope.attempts}: {error_line(letter)}"
    )
    origin = str(letter.envelope.origin)
    dead = TimelineEvent(letter.failed_at, origin, letter.id, key, "dlq", "dead", detail, letter.handler)
    yield dead
    for each in entries:
        if state := _STATES.get(each.action):
            detail = f"{state.capitalize()} {each.details}"
            yield replace(dead, at=to_datetime(each.at), state=state, detail=detail, by=each.by)


def nothing_found(*, has_period: bool) -> str:
    """Return the sentence for a search that has no events."""
    return f"No record matches{' in that period' if has_period else ''}, among those that Kafka still stores."
