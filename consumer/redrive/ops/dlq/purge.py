"""Kafka deletes only from the start of a partition, so a purge ends at the first record that must stay."""

from redrive.adapters.kafka.admin.cluster import Place
from redrive.core.model.dead_letter import Status
from redrive.ops.dlq.selection import Selection
from redrive.ops.dlq.snapshot import Shelf
from redrive.ops.outcome import Outcome


def find_cuts(shelf: Shelf, selection: Selection, outcome: Outcome) -> dict[Place, int]:
    """For each partition, the offset below which all may go."""
    selection.narrow(shelf.spans)  # only to refuse an id that is not there
    cuts: dict[Place, int] = {}
    blockers: dict[Place, str] = {}
    for record in shelf.records(shelf.spans):
        place, letter = (record.topic, record.partition), shelf.letter(record)
        if letter and outcome.selected + outcome.held_back != selection.limit and selection.holds(letter):
            if place in blockers:
                outcome.held_back += 1
            else:
                outcome.preview._add(letter)
                cuts[place] = record.offset + 1
        elif letter is None:
            blockers.setdefault(place, f"{record.place}, which is another group's")
        elif letter.status is Status.PENDING:
            blockers.setdefault(place, f"{record.place}, which is pending")
    if outcome.held_back:
        examples = "; ".join(list(blockers.values())[:3])
        outcome.notes.append(
            f"{outcome.held_back:,} held back: Kafka deletes only from the start of a partition, "
            f"and they lie behind records that must stay ({examples})."
        )
    return cuts
