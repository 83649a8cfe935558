"""Turns the engine: serves events, steps the engine, and carries out its orders."""

import math
import threading
import time
from functools import partial
from random import Random

from redrive.adapters.handlers.binding import Bound
from redrive.adapters.handlers.event_loop import EventLoop
from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.consume.reader import Reader
from redrive.adapters.kafka.produce.writer import Writer
from redrive.adapters.log import Throttle
from redrive.adapters.store.batcher import StoreBatcher
from redrive.core.buffer.spill import Scratch
from redrive.core.engine import Engine
from redrive.core.model.errors import RedriveError
from redrive.core.model.observer import Observer
from redrive.core.model.plan import Ordering, Plan
from redrive.core.model.record import Fetch, PartitionId
from redrive.core.queues.job import Call
from redrive.core.stored.checkpoint import Checkpoint
from redrive.runtime.cluster_poller import ClusterPoller
from redrive.runtime.inbox import Inbox, Threads
from redrive.runtime.task_pool import TaskPool
from redrive.runtime.thread_pool import ThreadPool

_TICK = 0.05
_IDLE_TICK = 0.25
_COMMIT_EVERY = 1.0
# After the drain, for the last commit and to leave the groups.
_LEAVE_TIMEOUT = 2.0


class Loop:
    def __init__(
        self,
        plan: Plan,
        levels: list[int],
        bound: Bound,
        *,
        batcher: StoreBatcher | None,
        cluster: Cluster,
        events: EventLoop,
        observer: Observer,
        throttle: Throttle,
        scratch: Scratch,
        drain: float,
    ) -> None:
        self.failure: BaseException | None = None
        self.engine = engine = Engine(
            plan, bound.hooks, clock=time.time, rng=Random(), observer=observer, scratch=scratch
        )
        self.inbox = inbox = Inbox()
        self.threads = Threads(self.stop)
        self._observer = observer
        self._throttle = throttle
        self._batcher = batcher
        self._strict = plan.ordering is Ordering.STRICT
        self._drain = drain
        self._drained_by = math.inf
        self.last_tick = time.monotonic()
        self._next_commit = 0.0
        self._turning = threading.Lock()
        report = inbox.relay(engine.called)
        self._pools = {
            name: TaskPool(handler, report, self._lend_a_hand, events.loop)
            if handler.is_async
            else ThreadPool(
                handler, report, inbox.relay(engine.called_late), self._lend_a_hand, self.threads.spawn
            )
            for name, handler in bound.handlers.items()
        }
        self.readers = {level: Reader(level, plan.names, cluster, self, throttle) for level in levels}
        self._poller = ClusterPoller(
            cluster, plan.names, list(self.readers.values()), inbox.relay(engine.commanded), throttle
        )
        self._writer = Writer(
            cluster.clients,
            self.threads.spawn,
            inbox.relay(engine.forwarded),
            inbox.relay(engine.refused),
        )

    @property
    def draining(self) -> bool:
        return self._drained_by < math.inf

    def run(self) -> None:
        self._poller.look()  # before any retry can run that an operator has given up on
        threads = [self.threads.spawn("reader", reader.run) for reader in self.readers.values()]
        self.threads.spawn("watcher", self._poller.run)
        if self._batcher:
            self.threads.spawn("store", partial(self._batcher.run, self.inbox.relay(self.engine.answered)))
        try:
            while not self.draining:
                self._wait_and_turn()
            while (
                any(thread.is_alive() for thread in threads)
                and time.time() < self._drained_by + _LEAVE_TIMEOUT
            ):
                self._wait_and_turn()
        finally:
            self._turning.acquire()  # for good, so that no worker takes another turn
            if self._batcher:
                self._batcher.close(self.engine.close())
            self._poller.stop()
            for reader in self.readers.values():
                reader.abort()
            for pool in self._pools.values():
                pool.close()
            self._writer.close()
            self._throttle.summarise(now=True)

    def stop(self, failure: BaseException | None = None) -> None:
        """Drain and end. Safe from any thread, and from a signal handler."""
        self.inbox.post(self._stop, failure)

    def assigned(self, id: PartitionId, inherited: Checkpoint) -> None:
        self.inbox.post(self.engine.assigned, id, inherited)

    def fetched(self, fetch: Fetch) -> None:
        self.inbox.post(self.engine.fetched, fetch)

    def revoked(self, ids: list[PartitionId], within: float) -> None:
        self.inbox.post(
            self.engine.revoked, ids, min(time.time() + min(within, self._drain), self._drained_by)
        )

    def gap(self, id: PartitionId, offsets: int) -> None:
        self.inbox.post(self._observer.gap, id, offsets)

    def _wait_and_turn(self) -> None:
        with self._turning:
            self._turn()
            next_step = self.engine.next_step
            # Only calls need watching for their timeouts, and a drain for its end.
            watching = self.draining or any(desk.running for desk in self.engine.desks.values())
        self.inbox.wait(min(next_step - time.time(), _TICK if watching else _IDLE_TICK))

    def _lend_a_hand(self) -> None:
        """A worker that has run out of calls takes the next turn itself: waking a thread costs more."""
        if self._turning.acquire(blocking=False):
            try:
                self._turn()
            except BaseException as error:
                self.stop(error)
            finally:
                self._turning.release()

    def _turn(self) -> None:
        engine = self.engine
        self.inbox.serve()
        if time.monotonic() >= self.last_tick + _TICK:
            self._tick()
        orders = engine.step()
        if orders.calls:
            self._submit(orders.calls)
        if orders.requests and self._batcher:
            self._batcher.send(orders.requests)
        for forward in orders.forwards:
            self._writer.send(forward)
        for order in orders.partitions:
            self.readers[order.partition.level].order(order)
        for reader in self.readers.values():
            if not reader.wanted.is_set() and engine.wants_records(reader.level):
                reader.wanted.set()

    def _submit(self, calls: list[Call]) -> None:
        for name, pool in self._pools.items():
            if own := [call for call in calls if call.station.policy.name == name]:
                pool.submit(own, self.engine.desks[name].running)

    def _tick(self) -> None:
        now = self.last_tick = time.monotonic()
        if now >= self._next_commit:
            self._next_commit = now + _COMMIT_EVERY
            self.engine.commit()
            self._throttle.summarise()
        for name, pool in self._pools.items():
            pool.expire()
            # Under strict order, a single call that lingers could overtake its successors.
            tolerated = 0 if self._strict else self.engine.desks[name].policy.concurrency
            if cause := pool.hanging(tolerated):
                self._stop(RedriveError(f"Calls of the handler {name} hang past their timeout. {cause}"))

    def _stop(self, failure: BaseException | None) -> None:
        self.failure = self.failure or failure
        if not self.draining:
            self._drained_by = time.time() + self._drain
            self.engine.stop()
            for reader in self.readers.values():
                reader.stop()
