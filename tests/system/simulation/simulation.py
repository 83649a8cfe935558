"""A deterministic run of several replicas under faults, from one seed."""

import heapq
import json
import zlib
from dataclasses import replace
from itertools import count
from random import Random
from unittest.mock import patch

from redrive.adapters.store.memory import MemoryStore
from redrive.config.model import names_of
from redrive.core.blocking import looker
from redrive.core.buffer import delay_queue
from redrive.core.dispatch import fair_queue
from redrive.core.model.record import PartitionId
from redrive.core.model.store import Operation
from redrive.core.model.work import Refusal
from redrive.core.queues import backlogs, key_queues
from redrive.core.routing import mover
from redrive.core.stored.checkpoint import inherit
from redrive.core.stored.checkpoint_records import joined, split
from redrive.core.stored.partition_status import encode_metadata, needs_records
from tests.system.guarantees.history import (
    FIRST_ATTEMPT,
    NEVER,
    Committed,
    Content,
    Forwarded,
    History,
    Produced,
    Published,
)
from tests.system.simulation.cluster import MemoryCluster
from tests.system.simulation.faults import inject_fault
from tests.system.simulation.groups import Groups
from tests.system.simulation.incident import Incident
from tests.system.simulation.operator import Operator
from tests.system.simulation.replica import Replica
from tests.system.simulation.scenario import Scenario
from tests.system.simulation.tenants import HEALTHY

EPOCH = 1_800_000_000
FAULTS_END = 8.0
TIME_LIMIT = 900.0


class Simulation:
    def __init__(self, seed, draw=Scenario.draw):
        self.rng = rng = Random(seed)
        self.scenario = scenario = draw(rng)
        self.now = self.skew = self.latest_clock = self.store_available_at = 0.0
        self.faults_injected, self._checkpoint_records = 0, {}
        self._events, self._sequence = [], count()
        config = scenario.config()
        self.names, self.commands, self.written = names_of(config), [], {}
        sharing = [name for name, each in scenario.settings["handlers"].items() if "when" in each]
        self.history = History(scenario.settings["ordering"], sharing=sharing, holds_keys=scenario.holds_keys)
        self.operator, self.tenant_directives = Operator(self), []
        self.incident = Incident(self) if scenario.is_incident else None
        self.cluster = MemoryCluster()
        for topic in ("t", *self.names.own_topics("t")):
            self.cluster.create(topic, scenario.partitions)
        self.lose_store()
        self.groups = Groups(self)
        self.replicas = [Replica(self, config) for _ in range(scenario.replicas)]

    def run(self):
        """Raises if, once the faults have stopped, the work does not finish."""
        # A run has few records, so the engine's own limits shrink too. Otherwise it would never reach them.
        with (
            patch.object(key_queues, "MAX_WAITING_JOBS", self.scenario.max_waiting_jobs),
            patch.object(delay_queue, "_MAX_SLOT_BYTES", 1),
            patch.object(looker, "MAX_COPIES", self.scenario.max_copies),
            patch.object(mover, "HOLD", self.scenario.hold),
            patch.object(fair_queue, "HOLD", self.scenario.hold),
            patch.object(backlogs, "_MIN_BACKLOG", min(self.scenario.max_waiting_jobs // 10, 8)),
        ):
            return self._run()

    def _run(self):
        self.groups.fill()
        for id, time in enumerate(sorted(self.rng.uniform(0, 4) for _ in range(self.scenario.records))):
            self.after(time, self._produce, id)
        most = self.scenario.most_disruptions
        for _ in range(most and self.rng.randint(1, most)):
            self.after(self.rng.uniform(0, FAULTS_END), inject_fault, self)
        if self.incident:
            self.incident.schedule()
        if self.scenario.tenants:
            self.scenario.tenants.schedule(self)
        self.operator.schedule()
        next_check = FAULTS_END + 4
        while True:
            if self.now >= next_check:
                if self._finished():
                    return self.history
                next_check = self.now + 1
            assert self.now < TIME_LIMIT, "The work did not finish after the faults had stopped."
            time, _, action, arguments = heapq.heappop(self._events)
            self.now = max(time, self.now + 1e-7)
            action(*arguments)

    def clock(self):
        if self.happens("clock jump", 0.02):
            self.skew -= 0.01  # also between two readings within one step of the engine
        self.latest_clock = max(self.latest_clock, EPOCH + self.now + self.skew)
        return EPOCH + self.now + self.skew

    def after(self, delay, action, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._sequence), action, arguments))

    def latency(self):
        return self.rng.random() * self.rng.choice([0.001, 0.05])

    def happens(self, fault, chance):
        return fault in self.scenario.faults and self.now < FAULTS_END and self.rng.random() < chance

    def write(self, replica, forward):
        """A write may be stored after its process has died, or although it is reported as failed."""
        record, headers = forward.delivery.record, forward.headers
        delay = self.latency() + 3 * self.happens("late acknowledgements", 0.2)
        refused = self.happens("refused writes", 0.3)

        def arrive():
            if replica.alive or self.rng.random() < 0.5:
                self.note_if_late(replica, forward.delivery)
                self.store_forward(forward.topic, record, headers, forward.partition)

        if not refused:
            self.after(delay * self.rng.random(), arrive)
        if refused or self.happens("lost acknowledgements", 0.2):
            replica.after(delay + 1e-5, replica.engine.refused, forward, "refused", self.rng.random() < 0.3)
        else:
            replica.after(delay + 1e-5, replica.engine.forwarded, forward)

    def note_if_late(self, replica, delivery):
        """A replica's work lands after its partition has gone to another owner, who may have overtaken it."""
        record = delivery.record
        id = PartitionId(delivery.level, record.topic, record.partition)
        if replica.ownerships.get((id, record.offset)) != self.groups.ownership(id):
            self.history.late.add(json.loads(record.value)["id"])

    def publish(self, replica, output):
        """Like a forward, an output may be stored although it is reported as failed."""
        delay, refused = self.latency(), self.happens("refused outputs", 0.3)
        if not refused:
            self.after(
                delay, lambda: self.history.outputs.append(Published(*json.loads(output.value), self.now))
            )
        if refused or self.happens("lost acknowledgements", 0.2):
            replica.after(delay + 1e-5, replica.engine.output_refused, output, "refused", Refusal.TEMPORARY)
        else:
            replica.after(delay + 1e-5, replica.engine.published, output)

    def commit(self, replica, effect):
        """Returns False if the commit is lost on its way to the broker."""
        id, checkpoint = effect.partition, effect.checkpoint
        if replica.loses_commits or self.happens("lost commits", 0.4):
            return False
        limit = 4000
        if id.level and self.scenario.has_small_commits and self.rng.random() < 0.5:
            limit = len(replace(checkpoint, open=(), whole=(999,)).encode())
        if not id.level and self.happens("lost commits", 0.5):
            limit = self.rng.choice([0, 105, 4000])
        if id.level and not checkpoint.whole and needs_records(checkpoint, effect.status, limit):
            pieces = split(checkpoint, self.names.stage_group(id.level), id[1:], self.clock())
            last = self._checkpoint_records.get(id)
            if not (last and last[0] == checkpoint):
                whole = tuple(self._append(id[1:], Content(None, *each)) for each in pieces)
                last = self._checkpoint_records[id] = checkpoint, whole
            checkpoint = replace(checkpoint, whole=last[1])
        metadata = encode_metadata(checkpoint, effect.status, limit)
        if self.cluster.commit(id.level, id[1:], replica, checkpoint.offset, metadata):
            covers = list(self._covered(id, self.inherited(id)))
            self.history.commits.append(Committed(self.now, covers, id if id.level else None))
        return True

    def inherited(self, id):
        """The checkpoint from which a new owner of the partition would start."""
        log = self.cluster.logs[id[1:]]
        stored = inherit(*self.cluster.committed(id.level, id[1:]), topic_id="", first=0, end=log.end)
        return (
            joined(stored, {each: log.records[each].value for each in stored.whole})
            if stored.whole
            else stored
        )

    def serve(self, requests):
        for request in requests:
            if request.operation is Operation.MARK and "\0id\0" in request.name:
                handler, _, _, identity = request.name.split("\0")
                marked = self.history.marks.get((int(identity), handler))
                if self._marks_hold and not (marked and marked[1] == NEVER):
                    self.history.marks[int(identity), handler] = self.now, NEVER
        return self.store.serve(requests) if requests else []

    def lose_store(self):
        settings = self.scenario.config().idempotency
        self.store = settings and MemoryStore(settings, lambda: self.now)
        # Claims granted before a loss may still be run, and so may those of an owner whose clock went back.
        self._marks_hold = self.now == 0 and not self.scenario.faults & {"clock jump", "zombie", "timeouts"}
        self.history.marks = {
            name: (since, min(until, self.now)) for name, (since, until) in self.history.marks.items()
        }

    def _produce(self, id):
        script, content = self.scenario.record(id, self.rng)
        place = "t", self._partition(content.key)
        offset = self._append(place, content)
        handlers = self.scenario.handlers_of(script)
        identity = script["identity"] if self.store else None
        self.history.produced[id] = Produced(id, place[1], offset, content, handlers, identity)
        if (tenants := self.scenario.tenants) and tenants.is_only_trouble and script["tenant"] in HEALTHY:
            self.history.healthy[id] = self.now

    def store_forward(self, topic, record, headers, number):
        place = topic, self._partition(record.key) if number < 0 else number
        offset = self._append(place, Content(record.key, record.value, headers))
        start = max(index for index, (name, _) in enumerate(headers) if name == "redrive-version")
        block = {name.removeprefix("redrive-"): value.decode() for name, value in headers[start:]}
        copied_from = self.written.get(((record.topic, record.partition), record.offset))
        self.written[place, offset] = forwarded = Forwarded(
            json.loads(record.value)["id"],
            block["handler"],
            int(block["attempts"]),
            Content(record.key, record.value, tuple(headers[:start])),
            self.now,
            due=int(block["due"]) / 1000 if "due" in block else None,
            block_size=sum(len(name) + len(value) for name, value in headers[start:]),
            replays=int(block.get("replays", 0)),
            hops=copied_from.hops + 1 if copied_from else 1,
        )
        self.history.forwards.append(forwarded)

    def _append(self, place, content):
        offset = self.cluster.append(place, *content, self.clock())
        if self.happens("compaction", 0.2):
            self.cluster.append_marker(place)
        for replica in self.replicas:
            for id in [id for id in replica.positions if id[1:] == place]:
                replica.poll(id)
        return offset

    def _partition(self, key):
        count = self.scenario.partitions
        return self.rng.randrange(count) if key is None else zlib.crc32(key) % count

    def _covered(self, id, checkpoint):
        """What a checkpoint says is finished, worked out without the code that it checks."""
        open_keys, void = set(), False
        records = self.cluster.logs[id[1:]].records
        for handler, ranges in checkpoint.handled.items():
            for offset in (
                offset for low, high in ranges for offset in range(low, high) if offset in records
            ):
                produced = self.history.produced[json.loads(records[offset].value)["id"]]
                if handler in produced.handlers:
                    yield produced.id, handler, FIRST_ATTEMPT
        for offset in range(max(checkpoint.offset, checkpoint.end)):
            record, retry = records.get(offset), self.written.get((id[1:], offset))
            if offset in checkpoint.open:
                void |= checkpoint.keyed and record is None
                open_keys |= {record.key} - {None} if record and checkpoint.keyed else set()
            elif record and (offset < checkpoint.offset or not (void or record.key in open_keys)):
                if retry and (offset < checkpoint.offset or round(retry.due * 1000) <= checkpoint.due_by):
                    yield retry.id, retry.handler, retry.progress
                elif not id.level:
                    produced = self.history.produced[json.loads(record.value)["id"]]
                    yield from ((produced.id, handler, FIRST_ATTEMPT) for handler in produced.handlers)

    def _finished(self):
        ends = ((id, self.cluster.logs[id[1:]].end) for id in self.groups.ids)
        return self.operator.is_done and all(
            self.cluster.committed(id.level, id[1:])[0] == end for id, end in ends
        )
