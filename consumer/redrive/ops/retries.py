"""Lists the retries that are waiting on the ladder, and sends commands about them to the stages."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime

from redrive.adapters.kafka.admin.cluster import PartitionRef
from redrive.adapters.kafka.consume.backlog import unfinished
from redrive.core.model.dead_letter import DeadLetter
from redrive.core.model.plan import ledger_of
from redrive.core.stored.ledger import Action
from redrive.core.util.ranges import to_ranges
from redrive.core.util.units import to_datetime
from redrive.ops.context import OpsContext
from redrive.ops.dlq.selection import Selection
from redrive.ops.outcome import Consent, Outcome


class Retry(DeadLetter):
    """A failed message that is waiting on a level. It has a due time instead of a reason."""

    __slots__ = ("stage",)
    stage: str

    @property
    def due(self) -> datetime:
        """The earliest time of the next attempt, in UTC."""
        return to_datetime(self._envelope.due or 0)


def waiting_retries(context: OpsContext, levels: Iterable[int]) -> Iterator[Retry]:
    """Yield the group's unfinished retries on these levels.

    Give the levels in ascending order. A retry that moves up a level during the scan may then be yielded
    twice, but is never missed.
    """
    names = context.names
    for level in levels:
        topics = context.cluster.topics(names.topics(level)).values()
        with closing(unfinished(context.cluster, names.stage_group(level), topics)) as found:
            for _, block in context.track_progress(f"Reading {names.stages[level]}", found, 0):
                if block.group == names.group:
                    envelope = block.envelope()
                    retry = Retry(block.stripped(), envelope, context.codec(envelope.handler).plain)
                    retry.stage = names.stages[level]
                    yield retry


def send_command(
    context: OpsContext, action: Action, levels: list[int], selection: Selection, consent: Consent
) -> Outcome:
    """Write a run-now or dead-letter command for the selected retries to the ledger, if consent is given.

    The stages read the command from the ledger and carry it out.
    """
    outcome, offsets = Outcome(), defaultdict[PartitionRef, "array[int]"](lambda: array("q"))
    topics = context.cluster.topics(topic for level in levels for topic in context.names.topics(level))
    for retry in selection.apply(waiting_retries(context, levels)):
        outcome.preview._add(retry)
        offsets[retry._record.topic, retry._record.partition].append(retry._record.offset)
    if consent.given(outcome):
        with context.ledger_writer() as ledger:
            for (topic, number), chosen in offsets.items():
                dlq = context.names.dlq(context.names.source("", topic))
                ledger.write(ledger_of(dlq), action, topics[topic], number, to_ranges(chosen))
                outcome.done += len(chosen)
    return outcome
