"""`DeadLetters`: every `redrive dlq` command as a method."""

import builtins
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, Unpack
from weakref import WeakSet

from redrive.config.model import Config
from redrive.config.section import config_error
from redrive.core.model.dead_letter import DeadLetter, Status
from redrive.core.model.errors import RedriveError
from redrive.core.stored.ledger import Entry
from redrive.core.util.ranges import includes
from redrive.ops.context import OpsContext, Progress
from redrive.ops.dlq.discard import discard
from redrive.ops.dlq.export_files import import_file, write_export
from redrive.ops.dlq.listing import Listing
from redrive.ops.dlq.purge import purge
from redrive.ops.dlq.selection import Filters, Selection
from redrive.ops.dlq.snapshot import DlqSnapshot
from redrive.ops.dlq.stats import Stats
from redrive.ops.outcome import Confirm, Consent, Outcome
from redrive.ops.replay.replay_records import Destination, ReplayRecordBuilder
from redrive.ops.replay.run import ReplayOptions, replay


class DeadLetters:
    """A service's dead letters. Nothing here imports its handlers, or holds its records in memory.

    `dlq_topic` names another topic to read, which may be another system's. Methods that change records
    show `confirm` their preview first, and go on only if it returns true and `dry_run` is not set.
    """

    def __init__(
        self, config: Config, *, dlq_topic: str | None = None, progress: Progress | None = None
    ) -> None:
        self._context = OpsContext(config, dlq_topic, progress)
        self._listings = WeakSet[Listing]()

    def __enter__(self) -> Self:
        """Return this object. It connects to Kafka only when a method needs to."""
        return self

    def __exit__(self, *_exception: object) -> None:
        """Call `close`. An exception from the block is not suppressed."""
        self.close()

    def stats(self, **filters: Unpack[Filters]) -> Stats:
        return Stats._of(self.list(**filters))

    def list(self, **filters: Unpack[Filters]) -> Iterator[DeadLetter]:
        """The pending dead letters, unless `status` says otherwise; each partition's in order."""
        selection = Selection(self._context.config, filters)
        listing = Listing(DlqSnapshot(self._context).selected(selection))
        self._listings.add(listing)
        return listing

    def show(self, id: str) -> DeadLetter:
        for letter in self.list(ids=id, status="all"):
            return letter
        raise RedriveError(
            f"{id} is not a dead letter of the group {self._context.names.group}. Check the id, and -g."
        )

    def _ledger_entries(self, letter: DeadLetter) -> "builtins.list[Entry]":
        """What has been done to it, and by whom."""
        record = letter._record
        topic_id = self._context.cluster.topics([record.topic])[record.topic].id
        ref = record.topic, topic_id, record.partition
        entries = (
            each
            for each in self._context.ledger_reader().read()
            if (each.topic, each.topic_id, each.partition) == ref
        )
        return [each for each in entries if includes(each.offsets, record.offset)]

    def replay(
        self,
        *,
        rate: float | str | None = None,
        batch_size: int = 500,
        to_level: int | None = None,
        to_handler: str | None = None,
        to_topic: str | None = None,
        max_replays: int = 3,
        transform: str | Callable[[DeadLetter], Any] | None = None,
        wait: bool = False,
        replay_group: str | None = None,
        dry_run: bool = False,
        confirm: Confirm | None = None,
        **filters: Unpack[Filters],
    ) -> Outcome:
        """Give dead letters a fresh ladder, due now. `rate` is per second, or like "30/m"."""
        context = self._context
        if wait and to_topic:
            raise config_error(
                "", "wait", "cannot follow records into another topic. Leave out --wait or --to-topic."
            )
        options = ReplayOptions.checked(context.names, rate, batch_size, replay_group, wait)
        to = Destination(to_level, to_handler, to_topic)
        builder = ReplayRecordBuilder(context, to, time.time(), max_replays=max_replays, transform=transform)
        return replay(
            context, Selection(context.config, filters), builder, options, Consent(dry_run, confirm)
        )

    def discard(
        self, *, dry_run: bool = False, confirm: Confirm | None = None, **filters: Unpack[Filters]
    ) -> Outcome:
        """Mark dead letters as dealt with. They stay in the log, and can still be replayed."""
        return discard(self._context, Selection(self._context.config, filters), Consent(dry_run, confirm))

    def purge(
        self, *, dry_run: bool = False, confirm: Confirm | None = None, **filters: Unpack[Filters]
    ) -> Outcome:
        """Delete from the log what the filters select, pending or not. With none: what is not pending."""
        selection = Selection(self._context.config, filters, "all")
        if not selection.has_filters:
            selection.statuses.remove(Status.PENDING)
        return purge(self._context, selection, Consent(dry_run, confirm))

    def export(self, path: str | os.PathLike[str], **filters: Unpack[Filters]) -> int:
        """Write JSON lines to a new file, gzipped if its name ends in `.gz`. Returns how many."""
        return write_export(Path(path), self.list(**filters))

    def import_(
        self, path: str | os.PathLike[str] | None, *, dry_run: bool = False, confirm: Confirm | None = None
    ) -> Outcome:
        """Add an export file's records to the DLQ, as pending. `None` reads standard input."""
        return import_file(self._context, Path(path) if path else None, Consent(dry_run, confirm))

    def close(self) -> None:
        """Release the Kafka clients, with their connections and threads.

        It is safe to call this twice. The object stays usable: the next method call connects again.
        An iterator from `list` that has not reached its end is closed too, and raises `RedriveError`
        if it is read further.
        """
        for listing in tuple(self._listings):
            listing.close()
        self._context.close()
