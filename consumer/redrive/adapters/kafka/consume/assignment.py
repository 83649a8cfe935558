"""The partitions that one stage's consumer owns: where each stands, and how they come and go."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from queue import Empty, Queue
from typing import Any, Protocol

from confluent_kafka import Consumer, KafkaException, TopicPartition

from redrive.adapters.kafka.admin.cluster import Cluster, Place
from redrive.adapters.kafka.consume.committer import Committer
from redrive.adapters.kafka.consume.starts import Start, find_starts
from redrive.adapters.kafka.errors import Denied
from redrive.adapters.log import Throttle, log
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import MAIN, Names
from redrive.core.model.record import Fetch, PartitionId
from redrive.core.orders import Commit, PartitionOrder, Pause, Reload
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
    log: str
    sought: bool = True
    """Until the client has been moved to `position`, what it fetches is dropped."""
    spoiled: bool = False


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
        self.latest_logs: dict[str, str] = {}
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
        self._cursors: dict[Place, Cursor] = {}
        self._just_begun: set[Place] = set()
        self._missing: set[Place] = set()

    def subscribe(self, topics: list[str]) -> None:
        self._consumer.subscribe(
            topics, on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._lost
        )

    def tend(self) -> None:
        """Before each read."""
        while not self.orders.empty():
            self._obey(self.orders.get())
        self._committer.send(self._consumer)
        self._restart_recreated()
        if spoiled := [place for place, cursor in self._cursors.items() if cursor.spoiled]:
            self._restart(spoiled)
        self._seek()
        self._just_begun.clear()

    def cursor_for(self, place: Place, offsets: list[int]) -> Cursor | None:
        """`None` if the offsets that were read do not follow on the partition's position."""
        cursor = self._cursors.get(place)
        if cursor is None or not cursor.sought:
            return None
        if place in self._just_begun:
            # They may have been fetched for the assignment that has just ended.
            cursor.sought = False
        elif min(offsets) < cursor.position or offsets != sorted(offsets):
            self._restart([place], at=min(offsets))
        else:
            return cursor
        return None

    def close(self) -> None:
        self.stopping = True
        self._give_up(list(self._cursors))

    def _obey(self, order: PartitionOrder) -> None:
        place = order.partition.topic, order.partition.number
        if (cursor := self._cursors.get(place)) is None:
            return
        if isinstance(order, Commit):
            self._committer.offer(place, order.checkpoint)
        elif isinstance(order, Reload):
            cursor.spoiled = True
        elif isinstance(order, Pause):
            self._consumer.pause([TopicPartition(*place)])
        else:
            self._consumer.resume([TopicPartition(*place)])
            cursor.position, cursor.sought = order.offset, False

    def _seek(self) -> None:
        for place, cursor in self._cursors.items():
            if not cursor.sought:
                try:
                    self._consumer.seek(TopicPartition(*place, cursor.position))
                except KafkaException:
                    continue  # its fetcher has yet to start
                cursor.sought = True

    def _assigned(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        places = _places(partitions)
        positions = self._begin(places, latest=self._latest)
        starts = [TopicPartition(*place, positions.get(place, 0)) for place in places]
        (consumer.incremental_assign if self._incremental else consumer.assign)(starts)
        if places:
            log(logging.INFO, "Partitions assigned", stage=self._stage, partitions=_listed(places))

    def _revoked(self, _consumer: Any, partitions: list[TopicPartition]) -> None:
        self._give_up(_places(partitions))

    def _lost(self, _consumer: Any, partitions: list[TopicPartition]) -> None:
        owned = self._hand_over(_places(partitions), within=0)
        self._end(owned, logging.WARNING, "Partitions lost: their uncommitted work will be repeated")

    def _restart_recreated(self) -> None:
        if logs := self.latest_logs:
            self.latest_logs = {}
            changed = [
                place for place, each in self._cursors.items() if logs.get(place[0], each.log) != each.log
            ]
            self._restart([*changed, *(place for place in self._missing if place[0] in logs)])

    def _restart(self, places: list[Place], at: int | None = None) -> None:
        """Hand these partitions over to oneself, to read them afresh from their commits or `at`."""
        self._give_up(places)
        for place in self._begin(places, latest=False, at=at):
            self._cursors[place].sought = False

    def _begin(self, places: list[Place], *, latest: bool, at: int | None = None) -> dict[Place, int]:
        """Returns the position of each that exists."""
        starts = self._starts(places, latest)
        self._missing.update(set(places) - starts.keys())
        self._just_begun.update(starts)
        for place, (found, _, gap) in starts.items():
            # Above `at` the log has other records now, and below it some may still be unfinished.
            inherited = found if at is None else Checkpoint(min(at, found.offset), log=found.log)
            id = PartitionId(self._level, *place)
            self._cursors[place] = Cursor(id, inherited.offset, inherited.log)
            self._listener.assigned(id, inherited)
            if gap:
                self._listener.gap(id, gap)
        return {place: self._cursors[place].position for place in starts}

    def _starts(self, places: list[Place], latest: bool) -> dict[Place, Start]:
        while places and not self.stopping:
            try:
                return self._find_starts(places, latest=latest)
            except Denied:
                raise
            except RedriveError as error:
                self._throttle.log(logging.WARNING, "Cannot find where to start", cause=str(error))
                time.sleep(0.2)
        return {}

    def _give_up(self, places: list[Place]) -> None:
        owned = self._hand_over(places, self._patience)
        self._committer.send_final(self._consumer, owned)
        self._end(owned, logging.INFO, "Partitions handed over")

    def _hand_over(self, places: list[Place], within: float) -> list[Place]:
        """Wait until the engine has let go of those that it has, and return them."""
        self._missing.difference_update(places)
        owned = [place for place in places if place in self._cursors]
        waiting = {self._cursors[place].id for place in owned}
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

    def _end(self, places: list[Place], level: int, text: str) -> None:
        if not places:
            return
        # A pause outlives the assignment, so a partition that came back would stay silent.
        self._consumer.resume([TopicPartition(*place) for place in places])
        for place in places:
            del self._cursors[place]
            self._committer.forget(place)
        log(level, text, stage=self._stage, partitions=_listed(places))


def _places(partitions: Iterable[TopicPartition]) -> list[Place]:
    return [(partition.topic, partition.partition) for partition in partitions]


def _listed(places: list[Place]) -> str:
    return ",".join(f"{topic}:{number}" for topic, number in sorted(places))
