"""Defines `DeadLetters`, which offers every `redrive dlq` command as a Python method."""

import builtins
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, Unpack
from weakref import WeakSet

from redrive.config.model import Config
from redrive.core.model.dead_letter import DeadLetter, Status
from redrive.core.model.errors import RedriveError
from redrive.core.util.units import to_milliseconds
from redrive.ops.base.context import OpsContext, ProgressCallback
from redrive.ops.base.listing import Listing
from redrive.ops.changes.discard import discard
from redrive.ops.changes.export_files import import_file, write_export
from redrive.ops.changes.outcome import Confirm, Consent, Outcome
from redrive.ops.changes.purge import purge
from redrive.ops.explain.api import Explaining
from redrive.ops.find.api import Finding
from redrive.ops.history import HistoryItem, read_history
from redrive.ops.reading.snapshot import DlqSnapshot
from redrive.ops.replay.api import Replaying
from redrive.ops.selection.filters import Filters, Selection, TimeFilter, parse_time
from redrive.ops.selection.stats import Stats
from redrive.ops.trial.api import Trying


class DeadLetters(Finding, Explaining, Trying, Replaying):
    """Offers `redrive find` and every `redrive dlq` command as a method.

    Only `try_` imports the service's handlers. Records are streamed, and not held in memory. Use
    it in a `with` block, or call `close`, to release its Kafka clients.

    Most methods take filters as keyword arguments: `ids`, `handler`, `category`, `reason`, `error`,
    `cause`, `since`, `until`, `older_than`, `where`, `filter`, `limit` and `status`. They are described in
    `redrive.ops.selection.filters.Filters`.

    Methods that change records first pass an `Outcome` with the preview to `confirm`, even in a dry run or
    when nothing is selected. They go on only if it returns true and `dry_run` is false. Without `confirm`
    they do not ask.
    """

    def __init__(
        self,
        config: Config,
        *,
        dlq_topic: str | None = None,
        progress: ProgressCallback | None = None,
        reveal: bool = False,
    ) -> None:
        """Create the object. It connects to Kafka only when a method needs to.

        Args:
            config: The service's config.
            dlq_topic: A topic to use instead of the service's DLQs. It may be another system's DLQ.
            progress: A function that is called during long operations with the current step's name, the
                count done, and the total (0 if unknown).
            reveal: Ignore the `redact` setting. Otherwise error texts, `explain` and `find` are masked, and
                a `where` filter on a masked part is refused. A `DeadLetter`'s `message` is always whole.
        """
        self._context = OpsContext(config, dlq_topic, progress, reveal=reveal)
        self._listings = WeakSet[Listing[Any]]()

    def __enter__(self) -> Self:
        """Return this object, which is closed when the `with` block ends."""
        return self

    def __exit__(self, *_exception: object) -> None:
        """Call `close`. An exception from the block is not suppressed."""
        self.close()

    def stats(self, **filters: Unpack[Filters]) -> Stats:
        """Count dead letters by handler, category, reason and cause.

        Args:
            **filters: Which dead letters to count. By default, all pending ones.

        Raises:
            ConfigError, RedriveError, TransientError, TypeError: As for `list`.
        """
        selection = Selection(self._context, filters)
        return DlqSnapshot(self._context).stats(selection)

    def list(self, **filters: Unpack[Filters]) -> Iterator[DeadLetter]:
        """Return an iterator over the dead letters that are in the DLQ now, in offset order per partition.

        Records are read as you iterate, so iterating can raise too.

        Args:
            **filters: Which dead letters to list. By default, all pending ones.

        Raises:
            ConfigError: A filter's value or a Kafka setting is invalid.
            RedriveError: Kafka is unreachable or denies access, the DLQ does not exist, an id is outside
                the DLQ, or the `filter` function raised an error.
            TransientError: A `where` filter needs the schema registry, and the registry is unavailable.
            TypeError: A keyword is not the name of a filter.
        """
        selection = Selection(self._context, filters)
        listing = Listing(DlqSnapshot(self._context).selected(selection))
        self._listings.add(listing)
        return listing

    def show(self, id: str) -> DeadLetter:
        """Return one dead letter, whatever its status.

        Args:
            id: The dead letter's id, as `TOPIC:PARTITION:OFFSET`.

        Raises:
            ConfigError: `id` does not have that form, or a Kafka setting is invalid.
            RedriveError: The group has no dead letter with this id, or Kafka cannot be read.
        """
        for letter in self.list(ids=id, status="all"):
            return letter
        raise RedriveError(
            f"{id} is not a dead letter of the group {self._context.names.group}. Check the id, and -g."
        )

    def history(self, *, since: TimeFilter | None = None) -> "builtins.list[HistoryItem]":
        """Return who replayed, discarded, purged, imported, paused or limited what, oldest first.

        It reaches back as far as the ledger's retention.

        Args:
            since: Only commands at or after this time.

        Raises:
            ConfigError: `since` is not a time.
            RedriveError: Kafka is unreachable or denies access.
        """
        start = parse_time("since", since) or 0
        return [item for item in read_history(self._context) if to_milliseconds(item.at) >= start]

    def discard(
        self,
        *,
        dry_run: bool = False,
        confirm: Confirm | None = None,
        note: str = "",
        **filters: Unpack[Filters],
    ) -> Outcome:
        """Mark dead letters as dealt with. They stay in the DLQ, and can still be replayed.

        Args:
            dry_run: Only build the preview.
            confirm: A function that takes the `Outcome` and returns whether to go on.
            note: Why you do this. `history` shows it.
            **filters: Which dead letters to discard. By default, all pending ones.

        Raises:
            RedriveError: The ledger cannot be written, or reading failed as in `list`.
            ConfigError, TransientError, TypeError: As for `list`.
        """
        return discard(self._context, Selection(self._context, filters), Consent(dry_run, confirm, note))

    def purge(
        self,
        *,
        dry_run: bool = False,
        confirm: Confirm | None = None,
        note: str = "",
        **filters: Unpack[Filters],
    ) -> Outcome:
        """Delete dead letters from the DLQ permanently.

        Kafka deletes only from the start of a partition. So the replayed and discarded dead letters before
        a selected one are deleted too. A selected one is held back if it comes after an unselected pending
        one, or after another group's record.

        Args:
            dry_run: Only build the preview.
            confirm: A function that takes the `Outcome` and returns whether to go on.
            note: Why you do this. `history` shows it.
            **filters: Which dead letters to delete, pending or not. With no filters, or only `limit`, it
                deletes only those that are not pending.

        Raises:
            RedriveError: Kafka refused to delete, the ledger cannot be written, the DLQ was deleted after
                the preview, or reading failed as in `list`.
            ConfigError, TransientError, TypeError: As for `list`.
        """
        selection = Selection(self._context, filters, "all")
        if not selection.has_filters:
            selection.statuses.remove(Status.PENDING)
        return purge(self._context, selection, Consent(dry_run, confirm, note))

    def export(self, path: str | os.PathLike[str], **filters: Unpack[Filters]) -> int:
        """Write dead letters to a new file of JSON lines, and return how many were written.

        Args:
            path: The file to create. It is gzipped if its name ends in `.gz`, and appears only when it is
                complete.
            **filters: Which dead letters to export. By default, all pending ones.

        Raises:
            ConfigError: The file already exists, or a filter's value is invalid.
            RedriveError: The file cannot be written, or reading failed as in `list`.
            TransientError, TypeError: As for `list`.
        """
        return write_export(Path(path), self.list(**filters))

    def import_(
        self,
        path: str | os.PathLike[str] | None,
        *,
        dry_run: bool = False,
        confirm: Confirm | None = None,
        note: str = "",
    ) -> Outcome:
        """Add the records of an export file to the DLQ, as new pending dead letters.

        Every line is checked before any record is written.

        Args:
            path: The export file, plain or gzipped. `None` reads standard input.
            dry_run: Only check the file and build the preview.
            confirm: A function that takes the `Outcome` and returns whether to go on.
            note: Why you do this. `history` shows it.

        Raises:
            ConfigError: The file cannot be read, or a line is invalid or belongs to another group.
            RedriveError: The DLQ does not exist, or Kafka is unreachable or rejected a write.
        """
        return import_file(self._context, Path(path) if path else None, Consent(dry_run, confirm, note))

    def close(self) -> None:
        """Release the Kafka clients, with their connections and threads.

        It is safe to call this twice. The object stays usable: the next method call connects again.
        An iterator from `list` that has not reached its end is closed too, and raises `RedriveError`
        if it is read further.
        """
        for listing in tuple(self._listings):
            listing.close()
        self._context.close()
