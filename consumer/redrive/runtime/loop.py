"""The service's main loop: passes events to the engine, steps it, and carries out its effects."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from random import Random
from typing import TypeVar

from redrive.adapters.handlers.binding import BoundHandlers
from redrive.adapters.handlers.event_loop import AsyncRunner
from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.consume.read_pacer import ReadPacer
from redrive.adapters.kafka.consume.reader import Reader
from redrive.adapters.kafka.produce.writer import Writer
from redrive.adapters.log import Throttle
from redrive.adapters.store.batcher import StoreBatcher
from redrive.adapters.threads import Threads, heartbeat, no_heartbeat
from redrive.core.buffer.partition_effects import Commit, PartitionEffect
from redrive.core.buffer.spill import Scratch
from redrive.core.engine import Engine
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Plan
from redrive.core.model.record import Fetch, PartitionId
from redrive.core.model.snapshot import Snapshot
from redrive.core.model.work import Call, Result
from redrive.core.stored.checkpoint import Checkpoint
from redrive.runtime.cluster_poller import ClusterPoller
from redrive.runtime.inbox import Inbox
from redrive.runtime.look_runner import LookRunner
from redrive.runtime.pools.thread_pool import Results
from redrive.runtime.pools.workers import Workers
from redrive.runtime.shutdown import Shutdown
from redrive.runtime.stepper import Stepper

T = TypeVar("T")

_TICK = 0.05
_IDLE_TICK = 0.25
_READ_LEVELS_EVERY = 0.02
_COMMIT_EVERY = 1.0
# The time allowed after the drain, to make the last commits and leave the groups.
_LEAVE_TIMEOUT = 2.0
_LOOK_END_TIMEOUT = 10.0
_STUCK_AFTER = 30.0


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
        events: AsyncRunner,
        observer: Observer,
        throttle: Throttle,
        scratch: Scratch,
        shutdown: Shutdown,
        threads: Threads,
    ) -> None:
        self._engine = engine = Engine(
            plan, bound.hooks, clock=time.time, rng=Random(), observer=observer, scratch=scratch
        )
        self.inbox = inbox = Inbox()
        self._shutdown = shutdown
        self._threads = threads
        self._observer = observer
        self._throttle = throttle
        self._batcher = batcher
        self._owned: set[PartitionId] = set()
        self._drained_by = math.inf
        self._last_tick = time.monotonic()
        self._pacer = ReadPacer()
        self._concurrency = sum(policy.concurrency for policy in plan.policies)
        self._aborted = False
        self._next_commit = 0.0
        self._levels_read_at = 0.0
        self._results: deque[Result] = deque()
        self._stepper = Stepper(self._step_unless_aborted, self._next_step_in, inbox, self._results)
        self._workers = Workers(
            plan,
            bound.handlers,
            results=Results(self._results.append, self._stepper.step_from_worker, inbox.wake),
            fail=shutdown.request,
            spawn=threads.spawn,
            events=events,
        )
        self.readers = {
            level: Reader(level, plan.names, cluster, self, throttle, waits=plan.waits_on_new_topic_id)
            for level in levels
        }
        self._poller = ClusterPoller(
            cluster, plan.names, list(self.readers.values()), engine, inbox, throttle
        )
        self.looks = None
        if plan.names.waiting in levels:  # A process that runs `main` runs the waiting stage too.
            self.looks = LookRunner(cluster, plan, inbox.wrap(engine.looked), throttle)
        # Under `group.protocol: consumer` the broker sets this time. Its default is the same.
        self._session_timeout = (
            int(cluster.clients.consumer_settings.get("session.timeout.ms", 45_000)) / 1000
        )
        # The embedded broker has no other way to create topics.
        self._writer = Writer(cluster.clients, engine, create_topics=cluster.embedded)
        shutdown.on_request(inbox.wrap(self._drain))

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
        """Work until a stop is requested, then drain."""
        spawn = self._threads.spawn
        if self._batcher:
            spawn("store", partial(self._batcher.run, self.inbox.wrap(self._engine.answered), spawn))
        looks = spawn("looks", self.looks.run) if self.looks else None
        with no_heartbeat():  # This ends the heartbeat with the loop. The stop's deadline covers the rest.
            try:
                self._work()
            except BaseException as error:
                self._fail(error)
        self._close()
        if looks:
            # A Kafka client that is still open can keep the interpreter from exiting.
            looks.join(min(self._shutdown.drain_left + _LEAVE_TIMEOUT, _LOOK_END_TIMEOUT))

    def abort(self) -> None:
        """Never step the engine again, and leave the groups without a handover. Safe from any thread."""
        self._aborted = True
        self._poller.periodic.stop()
        if self.looks:
            self.looks.periodic.stop()
        for reader in self.readers.values():
            reader.stop(aborts=True)

    # The readers call the next six methods, on their own threads. `Listener` describes them.

    def assigned(self, id: PartitionId, inherited: Checkpoint) -> None:
        self._owned.add(id)
        self.inbox.post(self._engine.assigned, id, inherited)

    def fetched(self, fetch: Fetch) -> None:
        self.inbox.post(self._fetched, fetch)

    def may_be_deleted(self, ids: list[PartitionId]) -> None:
        self.inbox.post(self._engine.may_be_deleted, ids)

    def revoked(self, ids: list[PartitionId], within: float) -> None:
        if not within:
            self.inbox.post(self._engine.lost, ids)
        now = time.time()
        latest = min(now + within, self._drained_by)
        self.inbox.post(self._engine.revoked, ids, min(now + self._shutdown.timeout, latest), latest)

    def gap(self, id: PartitionId, offsets: int) -> None:
        self.inbox.post(self._observer.gap, id, offsets)

    def restarted(self, id: PartitionId) -> None:
        self.inbox.post(self._observer.restarted, id)

    def _work(self) -> None:
        # The ledgers are read first. Otherwise a call could start during a pause, or for a retry that an
        # operator has ordered to the DLQ.
        ledgers_read = self._poller.ledgers_read
        self._threads.spawn("poller", self._poller.periodic.run)
        while not (ledgers_read.is_set() or self._shutdown.is_requested):
            self._step_and_wait(until=ledgers_read)
        readers = [self._threads.spawn("reader", reader.run) for reader in self.readers.values()]
        while not self._shutdown.is_requested:
            self._step_and_wait()
        while any(each.is_alive() for each in readers) and self._shutdown.drain_left > -_LEAVE_TIMEOUT:
            self._step_and_wait()

    def _close(self) -> None:
        self._stepper.close()
        last = []
        if self._batcher and not self._aborted:
            try:
                last = self._engine.close(hung=self._workers.hung_calls())
            except BaseException as error:
                self._fail(error)
        if self._batcher:
            self._batcher.close(last)
        self.abort()
        self._workers.close()
        self._writer.close()
        self._throttle.summarise(now=True)

    def _step_and_wait(self, until: threading.Event | None = None) -> None:
        def longest() -> float:
            if until and until.is_set():
                return 0
            # Frequent ticks are needed only to time out calls and to notice the end of a drain.
            return _TICK if self._shutdown.is_requested or self._engine.running_calls() else _IDLE_TICK

        heartbeat(_STUCK_AFTER)
        self._stepper.step_and_wait(longest)

    def _next_step_in(self) -> float:
        if self._aborted:
            return math.inf
        next_step = min(self._engine.next_step, self._engine.next_look if self.looks else math.inf)
        return min(next_step - time.time(), self._writer.poll_within)

    def _step_unless_aborted(self) -> bool:
        """Returns whether the step has started calls."""
        try:
            return not self._aborted and self._step()
        except BaseException as error:
            self._fail(error)
            return False

    def _fail(self, error: BaseException) -> None:
        """The engine may be half updated, so no commit or done mark may be taken from it any more."""
        self.abort()
        self._shutdown.request(error)

    def _step(self) -> bool:
        engine = self._engine
        if time.monotonic() > self._last_tick + self._session_timeout:
            engine.may_have_lost_all()
            self._writer.drop_unsent()
        if results := self._results:
            engine.all_called([results.popleft() for _ in range(len(results))])
        self.inbox.serve()
        self._writer.poll()
        if time.monotonic() >= self._last_tick + _TICK:
            self._tick()
        effects = engine.step()
        if self.looks and time.time() >= engine.next_look:
            engine.begin_look()
            self.looks.begin()
        if effects.calls:
            self._workers.submit(effects.calls, engine.running_calls)
        for call in effects.cancellations:
            self._workers.cancel(call)
        if effects.requests and self._batcher:
            self._batcher.send(effects.requests)
        if effects.forwards or effects.outputs:
            self._writer.send(effects.forwards, effects.outputs)
        for effect in effects.partitions:
            self._apply(effect)
        self._let_readers_read(effects.calls)
        return bool(effects.calls)

    def _apply(self, effect: PartitionEffect) -> None:
        if isinstance(effect, Commit) and effect.final:
            self._owned.discard(effect.partition)
            if effect.leaves_work:
                self._writer.drop_unsent()
        self.readers[effect.partition.level].assignment.effects.put(effect)

    def _let_readers_read(self, calls: list[Call]) -> None:
        now, is_quick = time.monotonic(), bool(calls) and self._stepper.is_left_to_worker
        # All calls of a step are counted as large as the first. That is close enough, and quick.
        on_main = [call for call in calls if call.level == MAIN]
        started = len(on_main) and len(on_main) * len(on_main[0].deliveries)
        running = self._engine.running_calls()
        is_busy = (is_quick and started > 0) or running >= self._concurrency
        may_read = self._pacer.may_read(started, is_idle=not (calls or running), is_busy=is_busy)
        if may_read and (main := self.readers.get(MAIN)):
            main.engine_stepped()
        # While a worker steps the engine, the next step comes at once. Reading the levels less often then
        # brings their records in batches, and not a few at a time.
        if not is_quick or now >= self._levels_read_at + _READ_LEVELS_EVERY:
            self._levels_read_at = now
            for level, reader in self.readers.items():
                if level != MAIN:
                    reader.engine_stepped()

    def _fetched(self, fetch: Fetch) -> None:
        if fetch.partition.level == MAIN:
            self._pacer.read(len(fetch.records))
        self._engine.fetched(fetch)

    def _tick(self) -> None:
        now = self._last_tick = time.monotonic()
        if now >= self._next_commit:
            self._next_commit = now + _COMMIT_EVERY
            self._engine.commit()
            self._throttle.summarise()
        self._workers.expire()

    def _drain(self) -> None:
        if self._drained_by == math.inf:
            self._drained_by = time.time() + self._shutdown.drain_left
            self._engine.stop()
            for reader in self.readers.values():
                reader.stop()
