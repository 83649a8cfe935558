"""Reads the dead letters that some filters select, or the one with an id."""

from collections.abc import Iterator

from redrive.core.model.dead_letter import FailedRecord
from redrive.core.model.errors import RedriveError
from redrive.ops.base.context import OpsContext
from redrive.ops.reading.snapshot import DlqSnapshot
from redrive.ops.selection.filters import Filters, Selection


def list_letters(context: OpsContext, filters: Filters) -> Iterator[FailedRecord]:
    """Return an iterator over the selected dead letters that are in the DLQ now."""
    selection = Selection(context, filters)
    return context.listing(DlqSnapshot(context).selected(selection))


def read_letter(context: OpsContext, id: str) -> FailedRecord:
    """Return one dead letter, whatever its status, or raise `RedriveError`."""
    for letter in list_letters(context, {"ids": id, "status": "all"}):
        return letter
    raise RedriveError(f"{id} is not a dead letter of the group {context.names.group}. Check the id, and -g.")
