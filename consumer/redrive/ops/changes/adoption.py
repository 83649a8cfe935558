"""Declares that a topic with a new id still has the same records at the same offsets."""

from dataclasses import dataclass

from redrive.adapters.kafka.admin.cluster import Topic
from redrive.adapters.kafka.consume.starts import NewId, find_starts
from redrive.adapters.kafka.entry_matcher import EntryMatcher
from redrive.config.section import config_error, suggestion
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import ledger_of
from redrive.core.stored.ledger import Action, Entry
from redrive.ops.base.context import OpsContext
from redrive.ops.reading.snapshot import marks_any


@dataclass(frozen=True)
class PartitionAdoption:
    """What an adoption does to one partition. It covers the offsets below `end`."""

    partition: int
    old_id: str
    end: int
    effect: str


@dataclass(frozen=True)
class Adoption:
    """The partitions of a topic whose position or marks no witness has carried over to its present id."""

    topic: Topic
    partitions: list[PartitionAdoption]


def plan_adoption(context: OpsContext, name: str) -> Adoption:
    """Return what adopting the topic's present id would do. It changes nothing."""
    names, levels = context.names, context.level_of
    if name not in (known := [*levels, *names.dlqs()]):
        text = f'"{name}" is not a source topic, a retry topic or a DLQ of {names.group}.'
        raise config_error("", "TOPIC", f"{text} {suggestion(name, known)}")
    if not (topic := context.cluster.topics([name]).get(name)):
        raise RedriveError(f"{name} does not exist at {context.cluster.clients.address}. Restore it first.")
    entries = [each for each in context.ledger_reader().read_kind(Entry) if each.topic == name]
    return Adoption(topic, (_positions if name in levels else _marks)(context, topic, entries))


def write_adoption(context: OpsContext, adoption: Adoption, note: str) -> None:
    """Write the adoption to the ledger, where stages and commands find it."""
    topic, names = adoption.topic, context.names
    if context.cluster.topics([topic.name]).get(topic.name) != topic:
        raise RedriveError(f"{topic.name} has changed since the preview. Run the command again.")
    ledger = ledger_of(names.dlq(names.source(topic.name, topic.name)))
    with context.ledger_writer(note) as writer:
        for each in adoption.partitions:
            writer.write(ledger, Action.ADOPT, topic, each.partition, [(0, each.end)], old_id=each.old_id)


def _positions(context: OpsContext, topic: Topic, entries: list[Entry]) -> list[PartitionAdoption]:
    cluster, group = context.cluster, context.names.stage_group(context.level_of[topic.name])
    starts = find_starts(cluster, group, topic.refs, context.names, adoptions=lambda: entries)
    found = []
    for ref, start in sorted(starts.items()):
        if start.new_id is NewId.UNPROVEN:
            (first, end), offset = start.offset_range, start.old_offset
            effect = f"resumes at {max(offset, first)}; {max(offset - first, 0):,} earlier offsets do not run"
            if offset > end:
                effect = f"restarts at {first}, because its position {offset} is past the end"
            found.append(PartitionAdoption(ref[1], start.old_id, end, effect))
    return found


def _marks(context: OpsContext, topic: Topic, entries: list[Entry]) -> list[PartitionAdoption]:
    held = context.cluster.offset_ranges(topic.refs)
    _, unmatched = EntryMatcher(context.cluster, context.names.group).match(entries, {topic.name: topic})
    marks = [each for each in unmatched if marks_any(each, held[topic.name, each.partition])]
    # Only the latest id is adopted. An earlier one may belong to a topic that really was deleted.
    old_id = marks[-1].topic_id if marks else ""
    effect = "its replays and discards count again"
    return [
        PartitionAdoption(number, old_id, held[topic.name, number].end, effect)
        for number in sorted({each.partition for each in marks if each.topic_id == old_id})
    ]
