"""One stage's Kafka consumer. One thread owns it; others reach it through `order` and `stop`."""

import logging
import threading
import time
from collections import defaultdict
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from redrive.adapters.kafka.cluster import Cluster, Place
from redrive.adapters.kafka.committer import Committer
from redrive.adapters.kafka.problems import Denied, explain
from redrive.adapters.kafka.records import to_record
from redrive.adapters.kafka.starts import Start, find_starts
from redrive.adapters.log import Throttle, log
from redrive.core.checkpoint import Checkpoint
from redrive.core.errors import RedriveError
from redrive.core.orders import Commit, PartitionOrder, Pause, Reload
from redrive.core.plan import MAIN, Names
from redrive.core.record import Fetch, PartitionId, Record

_BATCH = 1000
_LEVEL_BATCH = 250  # in memory, a retry's headers weigh several times their bytes
_POLL = 0.1


class Listener(Protocol):
    """Hears a reader's events, in order."""

    def assigned(self, id: PartitionId, inherited: Checkpoint) -> None: ...
    def fetched(self, fetch: Fetch) -> None: ...
    def revoked(self, ids: list[PartitionId], within: float) -> None: ...
    def gap(self, id: PartitionId, offsets: int) -> None: ...


class Reader:
    def __init__(
        self, level: int, names: Names, cluster: Cluster, listener: Listener, throttle: Throttle
    ) -> None:
        self.level = level
        self.wanted = threading.Event()
        """Cleared after each read. While it stays clear, the reader only keeps its membership alive."""
        self.joined = False
        self._stage, self._topics, group = names.stages[level], names.topics(level), names.stage_group(level)
        self._group = group
        self._listener = listener
        self._throttle = throttle
        self._incremental = cluster.clients.incremental
        settings = cluster.clients.consumer_settings
        # A handover must end before the group takes this member for dead.
        self._patience = 0.7 * int(settings.get("max.poll.interval.ms", 300_000)) / 1000
        self._latest = level == MAIN and settings.get("auto.offset.reset") == "latest"
        self._find_starts = partial(find_starts, cluster, group)
        self._committer = Committer(group, throttle)
        fixed: dict[str, Any] = {} if level == MAIN else {"isolation_level": "read_committed"}
        if cluster.embedded:
            fixed["fetch_wait_max_ms"] = 20  # it holds every empty fetch for all of this time
        self._consumer = cluster.clients.consumer(group, self._committer.answered, **fixed)
        self._orders: SimpleQueue[PartitionOrder] = SimpleQueue()
        self._positions: dict[Place, int] = {}
        self._logs: dict[Place, str] = {}
        self._unsought: set[Place] = set()
        self._moved: set[Place] = set()
        self._missing: set[Place] = set()
        self._spoiled: set[Place] = set()
        self._latest_logs: dict[str, str] = {}
        self._stopping = self._aborted = False

    def order(self, order: PartitionOrder) -> None:
        self._orders.put(order)

    def stop(self) -> None:
        self._stopping = True
        self.wanted.set()

    def abort(self) -> None:
        """The engine has ended, so no handover can be waited for."""
        self._aborted = True
        self.stop()

    def notice(self, logs: dict[str, str]) -> None:
        """The ids that topics have now."""
        self._latest_logs = logs

    def run(self) -> None:
        consumer = self._consumer
        consumer.subscribe(self._topics, on_assign=self._assign, on_revoke=self._revoke, on_lost=self._lose)
        try:
            while not self._stopping:
                self._tend()
                self._read()
        finally:
            self._stopping = True
            self._revoke(consumer, [TopicPartition(*place) for place in self._positions])
            consumer.close()

    def _tend(self) -> None:
        while not self._orders.empty():
            self._obey(self._orders.get())
        self._committer.send(self._consumer)
        self._restart_recreated()
        if self._spoiled:
            self._restart(list(self._spoiled))
        self._seek()

    def _read(self) -> None:
        self._moved.clear()
        if self.wanted.wait(_POLL):
            # `consume` waits out its timeout unless it is filled, so only a single record is waited for.
            messages = self._consumer.consume(
                _BATCH if self.level == MAIN else _LEVEL_BATCH, 0
            ) or self._consumer.consume(1, _POLL)
        else:
            messages = self._consumer.consume(1, 0)
        by_place = defaultdict(list)
        for message in messages:
            by_place[message.topic(), message.partition()].append(message)
        if messages:
            self.wanted.clear()
        for place, batch in by_place.items():
            self._deliver(place, batch)  # type: ignore[arg-type]

    def _deliver(self, place: Place, messages: list[Any]) -> None:
        records: list[Record] = []
        offsets = []
        for message in messages:
            error = message.error()
            if error is None:
                records.append(to_record(message, *place))
                offsets.append(records[-1].offset)
            elif error.code() == KafkaError._PARTITION_EOF:
                offsets.append(message.offset())
            else:
                self._on_error(error)
        if not offsets or place not in self._positions or place in self._unsought:
            return
        if place in self._moved:
            # These may have been fetched for the assignment that has just ended.
            self._unsought.add(place)
        elif min(offsets) < self._positions[place] or offsets != sorted(offsets):
            self._restart([place], at=min(offsets))
        else:
            self._advance(
                place, offsets[0], max(offsets[-1], records[-1].offset + 1 if records else 0), records
            )

    def _advance(self, place: Place, first: int, end: int, records: list[Record]) -> None:
        start, self._positions[place] = self._positions[place], end
        if first > start:
            # Compaction and markers leave gaps too, but only deletion moves the start of the log.
            log_start, _ = self._consumer.get_watermark_offsets(TopicPartition(*place), cached=True)
            if log_start > start:
                self._listener.gap(self._id(place), min(log_start, first) - start)
        self._listener.fetched(Fetch(self._id(place), start, end, records))

    def _on_error(self, error: KafkaError) -> None:
        action = f"read {', '.join(self._topics)} as the stage {self._stage}"
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            action = f"join the group {self._group}"
        problem = explain(error, action)
        if isinstance(problem, Denied) or error.fatal() or error.code() == KafkaError._FATAL:
            raise problem
        self._throttle.log(
            logging.WARNING, "A read failed", error.name(), stage=self._stage, cause=error.str()
        )

    def _obey(self, order: PartitionOrder) -> None:
        place = order.partition.topic, order.partition.number
        if place not in self._positions:
            return
        if isinstance(order, Commit):
            self._committer.offer(place, order.checkpoint)
        elif isinstance(order, Reload):
            self._spoiled.add(place)
        elif isinstance(order, Pause):
            self._consumer.pause([TopicPartition(*place)])
        else:
            self._consumer.resume([TopicPartition(*place)])
            self._positions[place] = order.offset
            self._unsought.add(place)

    def _seek(self) -> None:
        for place in list(self._unsought):
            try:
                self._consumer.seek(TopicPartition(*place, self._positions[place]))
            except KafkaException:
                continue  # its fetcher has yet to start; until the seek is made, its records are dropped
            self._unsought.remove(place)

    def _assign(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        places = [(partition.topic, partition.partition) for partition in partitions]
        self._begin(places, latest=self._latest)
        starts = [TopicPartition(*place, self._positions.get(place, 0)) for place in places]
        (consumer.incremental_assign if self._incremental else consumer.assign)(starts)
        self.joined = True
        if starts:
            log(logging.INFO, "Partitions assigned", stage=self._stage, partitions=_listed(places))

    def _revoke(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        places = self._hand_over([(partition.topic, partition.partition) for partition in partitions])
        self._committer.send_final(consumer, places)
        self._end(places, logging.INFO, "Partitions handed over")

    def _lose(self, _consumer: Any, partitions: list[TopicPartition]) -> None:
        places = self._hand_over(
            [(partition.topic, partition.partition) for partition in partitions], within=0
        )
        self._end(places, logging.WARNING, "Partitions lost: their uncommitted work will be repeated")

    def _restart_recreated(self) -> None:
        if logs := self._latest_logs:
            self._latest_logs = {}
            changed = [place for place, id in self._logs.items() if logs.get(place[0], id) != id]
            self._restart([*changed, *(place for place in self._missing if place[0] in logs)])

    def _restart(self, places: list[Place], at: int | None = None) -> None:
        """Hand these partitions over to oneself, to read them afresh from their commits or `at`."""
        self._revoke(self._consumer, [TopicPartition(*place) for place in places])
        self._begin(places, latest=False, at=at)
        self._unsought.update(place for place in places if place in self._positions)

    def _begin(self, places: list[Place], *, latest: bool, at: int | None = None) -> None:
        starts = self._starts(places, latest)
        self._missing.update(set(places) - starts.keys())
        for place, (found, _, gap) in starts.items():
            # Above `at` the log has other records now, and below it some may still be unfinished.
            inherited = found if at is None else Checkpoint(min(at, found.offset), log=found.log)
            self._positions[place], self._logs[place] = inherited.offset, inherited.log
            self._moved.add(place)
            self._listener.assigned(self._id(place), inherited)
            if gap:
                self._listener.gap(self._id(place), gap)

    def _starts(self, places: list[Place], latest: bool) -> dict[Place, Start]:
        while places and not self._stopping:
            try:
                return self._find_starts(places, latest=latest)
            except Denied:
                raise
            except RedriveError as error:
                self._throttle.log(logging.WARNING, "Cannot find where to start", cause=str(error))
                time.sleep(0.2)
        return {}

    def _hand_over(self, places: list[Place], within: float | None = None) -> list[Place]:
        """Wait until the engine has let go of these partitions."""
        self._missing.difference_update(places)
        owned = [place for place in places if place in self._positions]
        waiting = set(map(self._id, owned))
        if waiting:
            self._listener.revoked(list(waiting), self._patience if within is None else within)
        while waiting and not self._aborted:
            try:
                order = self._orders.get(timeout=_POLL)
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
            del self._positions[place], self._logs[place]
            self._unsought.discard(place)
            self._spoiled.discard(place)
            self._committer.forget(place)
        log(level, text, stage=self._stage, partitions=_listed(places))

    def _id(self, place: Place) -> PartitionId:
        return PartitionId(self.level, *place)


def _listed(places: list[Place]) -> str:
    return ",".join(f"{topic}:{number}" for topic, number in sorted(places))
