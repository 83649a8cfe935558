"""The partitions that one stage's consumer owns: where each stands, and how they come and go."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from queue import Empty, Queue
from typing import Any, Protocol

from confluent_kafka import Consumer, KafkaException, TopicPartition

from redrive.adapters.kafka.admin.cluster import Cluster, PartitionRef
from redrive.adapters.kafka.consume.committer import Committer
from redrive.adapters.kafka.consume.starts import Start, find_starts
from redrive.adapters.kafka.errors import Denied
from redrive.adapters.log import Throttle, log
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import MAIN, Names
from redrive.core.model.record import Fetch, PartitionId
from redrive.core.orders import Commit, PartitionOrder, Reload, StopFetching
from redrive.core.stored.checkpoint import Checkpoint


class Listener(Protocol):
    """Hears a reader's events, in order."""

    def assigned(self, id: PartitionId, inherited: Checkpoint) -> None: ...
    def fetched(self, fetch: Fetch) -> None: ...
    def revoked(self, ids: list[PartitionId], within: float) -> None: ...
    def gap(self, id: PartitionId, offsets: int) -> None: ...


@dataclass
class Cursor:
    id: PartitionId
    position: int
    topic_id: str
    sought: bool = True
    """Until the client has been moved to `position`, what it fetches is dropped."""
    needs_reload: bool = False


class Assignment:
    """Its methods belong to the reader's thread. Its public fields may be set from any."""

    def __init__(
        self,
        level: int,
        names: Names,
        cluster: Cluster,
        consumer: Consumer,
        committer: Committer,
        listener: Listener,
        throttle: Throttle,
    ) -> None:
        self.orders: Queue[PartitionOrder] = Queue()
        self.latest_topic_ids: dict[str, str] = {}
        """The ids that topics have now."""
        self.stopping = False
        self.aborted = False
        """The engine has ended, so no handover can be waited for."""
        self._level, self._stage = level, names.stages[level]
        self._consumer = consumer
        self._committer = committer
        self._listener = listener
        self._throttle = throttle
        self._incremental = cluster.clients.incremental
        settings = cluster.clients.consumer_settings
        # A handover must end before the group takes this member for dead.
        self._patience = 0.7 * int(settings.get("max.poll.interval.ms", 300_000)) / 1000
        self._latest = level == MAIN and settings.get("auto.offset.reset") == "latest"
        self._find_starts = partial(find_starts, cluster, names.stage_group(level))
        self._cursors: dict[PartitionRef, Cursor] = {}
        self._just_begun: set[PartitionRef] = set()
        self._missing: set[PartitionRef] = set()

    def subscribe(self, topics: list[str]) -> None:
        self._consumer.subscribe(
            topics, on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._lost
        )

    def prepare_read(self) -> None:
        """Before each read."""
        while not self.orders.empty():
            self._obey(self.orders.get())
        self._committer.send(self._consumer)
        self._restart_recreated()
        if needs_reload := [ref for ref, cursor in self._cursors.items() if cursor.needs_reload]:
            self._restart(needs_reload)
        self._seek()
        self._just_begun.clear()

    def cursor_for(self, ref: PartitionRef, offsets: list[int]) -> Cursor | None:
        """`None` if the offsets that were read do not follow on the partition's position."""
        cursor = self._cursors.get(ref)
        if cursor is None or not cursor.sought:
            return None
        if ref in self._just_begun:
            # They may have been fetched for the assignment that has just ended.
            cursor.sought = False
        elif min(offsets) < cursor.position or offsets != sorted(offsets):
            self._restart([ref], at=min(offsets))
        else:
            return cursor
        return None

    def close(self) -> None:
        self.stopping = True
        self._give_up(list(self._cursors))

    def _obey(self, order: PartitionOrder) -> None:
        ref = order.partition.topic, order.partition.number
        if (cursor := self._cursors.get(ref)) is None:
            return
        if isinstance(order, Commit):
            self._committer.offer(ref, order.checkpoint)
        elif isinstance(order, Reload):
            cursor.needs_reload = True
        elif isinstance(order, StopFetching):
            self._consumer.pause([TopicPartition(*ref)])
        else:
            self._consumer.resume([TopicPartition(*ref)])
            cursor.position, cursor.sought = order.offset, False

    def _seek(self) -> None:
        for ref, cursor in self._cursors.items():
            if not cursor.sought:
                try:
                    self._consumer.seek(TopicPartition(*ref, cursor.position))
                except KafkaException:
                    continue  # its fetcher has yet to start
                cursor.sought = True

    def _assigned(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        refs = _refs(partitions)
        positions = self._begin(refs, latest=self._latest)
        starts = [TopicPartition(*ref, positions.get(ref, 0)) for ref in refs]
        (consumer.incremental_assign if self._incremental else consumer.assign)(starts)
        if refs:
            log(logging.INFO, "Partitions assigned", stage=self._stage, partitions=_listed(refs))

    def _revoked(self, _consumer: Any, partitions: list[TopicPartition]) -> None:
        self._give_up(_refs(partitions))

    def _lost(self, _consumer: Any, partitions: list[TopicPartition]) -> None:
        owned = self._hand_over(_refs(partitions), within=0)
        self._end(owned, logging.WARNING, "Partitions lost: their uncommitted work will be repeated")

    def _restart_recreated(self) -> None:
        if topic_ids := self.latest_topic_ids:
            self.latest_topic_ids = {}
            changed = [
                ref
                for ref, each in self._cursors.items()
                if topic_ids.get(ref[0], each.topic_id) != each.topic_id
            ]
            self._restart([*changed, *(ref for ref in self._missing if ref[0] in topic_ids)])

    def _restart(self, refs: list[PartitionRef], at: int | None = None) -> None:
        """Hand these partitions over to oneself, to read them afresh from their commits or `at`."""
        self._give_up(refs)
        for ref in self._begin(refs, latest=False, at=at):
            self._cursors[ref].sought = False

    def _begin(
        self, refs: list[PartitionRef], *, latest: bool, at: int | None = None
    ) -> dict[PartitionRef, int]:
        """Returns the position of each that exists."""
        starts = self._starts(refs, latest)
        self._missing.update(set(refs) - starts.keys())
        self._just_begun.update(starts)
        for ref, (found, _, gap) in starts.items():
            # Above `at` the log has other records now, and below it some may still be unfinished.
            inherited = found if at is None else Checkpoint(min(at, found.offset), topic_id=found.topic_id)
            id = PartitionId(self._level, *ref)
            self._cursors[ref] = Cursor(id, inherited.offset, inherited.topic_id)
            self._listener.assigned(id, inherited)
            if gap:
                self._listener.gap(id, gap)
        return {ref: self._cursors[ref].position for ref in starts}

    def _starts(self, refs: list[PartitionRef], latest: bool) -> dict[PartitionRef, Start]:
        while refs and not self.stopping:
            try:
                return self._find_starts(refs, latest=latest)
            except Denied:
                raise
            except RedriveError as error:
                self._throttle.log(logging.WARNING, "Cannot find where to start", cause=str(error))
                time.sleep(0.2)
        return {}

    def _give_up(self, refs: list[PartitionRef]) -> None:
        owned = self._hand_over(refs, self._patience)
        self._committer.send_final(self._consumer, owned)
        self._end(owned, logging.INFO, "Partitions handed over")

    def _hand_over(self, refs: list[PartitionRef], within: float) -> list[PartitionRef]:
        """Wait until the engine has let go of those that it has, and return them."""
        self._missing.difference_update(refs)
        owned = [ref for ref in refs if ref in self._cursors]
        waiting = {self._cursors[ref].id for ref in owned}
        if waiting:
            self._listener.revoked(list(waiting), within)
        while waiting and not self.aborted:
            try:
                order = self.orders.get(timeout=0.1)
            except Empty:
                continue
            self._obey(order)
            if isinstance(order, Commit) and order.final:
                waiting.discard(order.partition)
        return owned

    def _end(self, refs: list[PartitionRef], level: int, text: str) -> None:
        if not refs:
            return
        # A pause outlives the assignment, so a partition that came back would stay silent.
        self._consumer.resume([TopicPartition(*ref) for ref in refs])
        for ref in refs:
            del self._cursors[ref]
            self._committer.forget(ref)
        log(level, text, stage=self._stage, partitions=_listed(refs))


def _refs(partitions: Iterable[TopicPartition]) -> list[PartitionRef]:
    return [(partition.topic, partition.partition) for partition in partitions]


def _listed(refs: list[PartitionRef]) -> str:
    return ",".join(f"{topic}:{number}" for topic, number in sorted(refs))
