"""The service's main loop: passes events to the engine, steps it, and carries out its orders."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from random import Random
from typing import TypeVar

from redrive.adapters.handlers.binding import BoundHandlers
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
from redrive.core.model.snapshot import Snapshot
from redrive.core.model.work import Call
from redrive.core.stored.checkpoint import Checkpoint
from redrive.runtime.cluster_poller import ClusterPoller
from redrive.runtime.inbox import Inbox, Threads
from redrive.runtime.task_pool import TaskPool
from redrive.runtime.thread_pool import ThreadPool

T = TypeVar("T")

_TICK = 0.05
_IDLE_TICK = 0.25
_COMMIT_EVERY = 1.0
# The time allowed after the drain, to make the last commits and leave the groups.
_LEAVE_TIMEOUT = 2.0


class Loop:
    """Drives one engine with real consumers, workers, a producer and a store client."""

    def __init__(
        self,
        plan: Plan,
        levels: list[int],
        bound: BoundHandlers,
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
        self._engine = engine = Engine(
            plan, bound.hooks, clock=time.time, rng=Random(), observer=observer, scratch=scratch
        )
        self.inbox = inbox = Inbox()
        self.threads = Threads(self.stop)
        self._observer = observer
        self._throttle = throttle
        self._batcher = batcher
        self._strict = plan.ordering is Ordering.STRICT
        self._concurrency = {policy.name: policy.concurrency for policy in plan.with_fallbacks}
        self._owned: set[PartitionId] = set()
        self._drain = drain
        self._drained_by = math.inf
        self.last_tick = time.monotonic()
        self._next_commit = 0.0
        self._stepping = threading.Lock()
        report = inbox.wrap(engine.called)
        self._pools = {
            name: TaskPool(handler, report, self._step_from_worker, events.loop)
            if handler.is_async
            else ThreadPool(
                handler, report, inbox.wrap(engine.called_late), self._step_from_worker, self.threads.spawn
            )
            for name, handler in bound.handlers.items()
        }
        self.readers = {level: Reader(level, plan.names, cluster, self, throttle) for level in levels}
        self._poller = ClusterPoller(
            cluster, plan.names, list(self.readers.values()), inbox.wrap(engine.commanded), throttle
        )
        self._writer = Writer(
            cluster.clients,
            self.threads.spawn,
            inbox.wrap(engine.forwarded),
            inbox.wrap(engine.refused),
        )

    @property
    def draining(self) -> bool:
        return self._drained_by < math.inf

    @property
    def owned_partitions(self) -> set[PartitionId]:
        """The partitions that the stages own now. Safe from any thread."""
        return self._owned.copy()

    def with_snapshot(self, read: Callable[[Snapshot], T]) -> Future[T]:
        """Call `read` between two steps of the engine, with a snapshot of it. Safe from any thread."""
        result: Future[T] = Future()
        self.inbox.post(lambda: result.set_result(read(self._engine.snapshot())))
        return result

    def run(self) -> None:
        """Work until `stop` is called, then drain."""
        # Read the commands first, so that no retry runs that an operator has ordered to the DLQ.
        self._poller.poll()
        threads = [self.threads.spawn("reader", reader.run) for reader in self.readers.values()]
        self.threads.spawn("watcher", self._poller.run)
        if self._batcher:
            self.threads.spawn("store", partial(self._batcher.run, self.inbox.wrap(self._engine.answered)))
        try:
            while not self.draining:
                self._step_and_wait()
            while (
                any(thread.is_alive() for thread in threads)
                and time.time() < self._drained_by + _LEAVE_TIMEOUT
            ):
                self._step_and_wait()
        finally:
            self._stepping.acquire()  # It is never released, so that no worker steps the engine again.
            if self._batcher:
                self._batcher.close(self._engine.close())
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
        self._owned.add(id)
        self.inbox.post(self._engine.assigned, id, inherited)

    def fetched(self, fetch: Fetch) -> None:
        self.inbox.post(self._engine.fetched, fetch)

    def revoked(self, ids: list[PartitionId], within: float) -> None:
        self._owned.difference_update(ids)
        self.inbox.post(
            self._engine.revoked, ids, min(time.time() + min(within, self._drain), self._drained_by)
        )

    def gap(self, id: PartitionId, offsets: int) -> None:
        self.inbox.post(self._observer.gap, id, offsets)

    def _step_and_wait(self) -> None:
        with self._stepping:
            self._step()
            next_step = self._engine.next_step
            # Frequent ticks are needed only to time out calls and to notice the end of a drain.
            attached = self.draining or self._engine.running_calls()
        self.inbox.wait(min(next_step - time.time(), _TICK if attached else _IDLE_TICK))

    def _step_from_worker(self) -> None:
        """A worker that has run out of quick calls steps the engine itself. Waking a thread costs more."""
        if self._stepping.acquire(blocking=False):
            try:
                self._step()
            except BaseException as error:
                self.stop(error)
            finally:
                self._stepping.release()

    def _step(self) -> None:
        engine = self._engine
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
            reader.engine_stepped()

    def _submit(self, calls: list[Call]) -> None:
        for name, pool in self._pools.items():
            if own := [call for call in calls if call.handler == name]:
                pool.submit(own, self._engine.running_calls(name))

    def _tick(self) -> None:
        now = self.last_tick = time.monotonic()
        if now >= self._next_commit:
            self._next_commit = now + _COMMIT_EVERY
            self._engine.commit()
            self._throttle.summarise()
        for name, pool in self._pools.items():
            pool.expire()
            # Under strict order, even one call that runs on after its timeout could finish out of order.
            tolerated = 0 if self._strict else self._concurrency[name]
            if cause := pool.hanging(tolerated):
                self._stop(RedriveError(f"Calls of the handler {name} hang past their timeout. {cause}"))

    def _stop(self, failure: BaseException | None) -> None:
        self.failure = self.failure or failure
        if not self.draining:
            self._drained_by = time.time() + self._drain
            self._engine.stop()
            for reader in self.readers.values():
                reader.stop()
