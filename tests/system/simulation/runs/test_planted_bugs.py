"""Plants bugs in the engine, to show that the simulation and its checkers would find them.

Each test names a seed that catches its bug. If a change to the engine or the simulation makes that seed miss,
the test searches the others, and a warning names the seed to write in its place.
"""

import dataclasses
import heapq
from contextlib import suppress

import pytest
from msgspec.structs import replace

from redrive.core.buffer.delay_queue import DelayQueue
from redrive.core.buffer.handler_offsets import HandlerOffsets
from redrive.core.buffer.offset_tracker import OffsetTracker
from redrive.core.buffer.partition import Partition
from redrive.core.buffer.share import BufferShare
from redrive.core.dispatch.adaptive_breaker import AdaptiveBreaker
from redrive.core.dispatch.admission import Admission
from redrive.core.dispatch.publisher import Publisher
from redrive.core.dispatch.rate_limits import SharedRate
from redrive.core.idempotency.claims import Claims
from redrive.core.idempotency.leases import Leases
from redrive.core.model.envelope import Envelope
from redrive.core.queues.key_queues import KeyQueues
from redrive.core.routing.forwarder import Forwarder
from redrive.core.routing.scheduler import Scheduler
from tests.system.guarantees.checkers import starved
from tests.system.simulation.cluster import MemoryScratch
from tests.system.simulation.replica import Replica
from tests.system.simulation.run import assert_caught, violations_of
from tests.system.simulation.scenario import SHARED_RATE, Scenario
from tests.system.simulation.simulation import Simulation


def commit_before_the_forward_is_acknowledged(patch):
    send, finish = Forwarder.send, OffsetTracker.finish
    patch(Forwarder, "send", lambda self, job, *rest: (job.finish(), send(self, job, *rest)))
    patch(
        OffsetTracker,
        "finish",
        lambda self, record: record.offset in self._unfinished and finish(self, record),
    )


def raise_an_inherited_due_by(patch):
    checkpoint = OffsetTracker.checkpoint

    def raised(self):
        found = checkpoint(self)
        return (
            found if self.caught_up else dataclasses.replace(found, due_by=max(found.due_by, self._top_due))
        )

    patch(OffsetTracker, "checkpoint", raised)
    # Calls start before the inherited checkpoint has been read only if the scratch file takes nothing.
    patch(MemoryScratch, "put", lambda *_: False)


def treat_a_claim_as_done(patch):
    patch(Claims, "_refused", lambda self, job, *_: (self._leases.forget(job), job.finish()))


def release_a_key_early(patch):
    take = KeyQueues.take

    def take_and_release(self, wanted, into):
        take(self, wanted, into)
        for job in [job for job in into if job.key_order is self]:
            self.release(job)

    patch(KeyQueues, "take", take_and_release)


def run_a_retry_early(patch):
    def add_early(self, record):
        heapq.heappush(self._heap, (record.due - 5, record.offset, record))

    patch(DelayQueue, "add", add_early)


def keep_a_later_timer(patch):
    release = Scheduler.release_due
    patch(Scheduler, "release_due", lambda self, each: each in self._wake_times or release(self, each))


def stop_reading_main_when_any_partition_has_a_backlog(patch):
    fetch = Replica._fetch

    def fetch_or_wait(self, id):
        partitions = self.engine._stages[0].partitions
        if id.level == 0 and sum(each.tracker.count - each.waiting_jobs for each in partitions) > 5:
            self.after(0.1, self._fetch, id)
        else:
            fetch(self, id)

    patch(Replica, "_fetch", fetch_or_wait)


def start_before_the_inherited_checkpoint_is_read(patch):
    patch(Partition, "_flush", lambda self, now, _: self._queue.flush(now))


def forget_what_each_handler_has_finished(patch):
    patch(HandlerOffsets, "ranges_from", lambda *_: {})


def claim_all_below_a_handlers_highest_offset(patch):
    patch(
        HandlerOffsets, "_own_ranges", lambda self, handler, start, _: [(start, self._ends.get(handler, 0))]
    )


def finish_before_the_output_is_acknowledged(patch):
    send = Publisher.send
    patch(Publisher, "send", lambda self, *call: (send(self, *call[:3], lambda _: None), call[3](call[2])))


def lend_without_limit(patch):
    patch(BufferShare, "request", lambda *_, **__: True)


@pytest.mark.parametrize(
    ("bug", "checker", "seed"),
    [
        (commit_before_the_forward_is_acknowledged, "lost", 0),
        (treat_a_claim_as_done, "lost", 9),
        (release_a_key_early, "out_of_order", 6),
        (run_a_retry_early, "early", 0),
        (keep_a_later_timer, "late", 0),
        (forget_what_each_handler_has_finished, "repeats", 32),
        (claim_all_below_a_handlers_highest_offset, "lost", 8),
        (finish_before_the_output_is_acknowledged, "lost", 0),
        (lend_without_limit, "unbounded", 27),
    ],
)
def test_a_deliberate_bug_is_caught(monkeypatch, bug, checker, seed):
    bug(monkeypatch.setattr)
    assert_caught(lambda seed: checker in violations_of(Simulation(seed)), seed)


@pytest.mark.parametrize(
    ("bug", "checker", "seed"),
    [(raise_an_inherited_due_by, "lost", 29), (start_before_the_inherited_checkpoint_is_read, "repeats", 35)],
)
def test_a_deliberate_bug_of_small_buffers_is_caught(monkeypatch, bug, checker, seed):
    bug(monkeypatch.setattr)
    draw = Scenario.draw_changing_buffers
    assert_caught(lambda seed: checker in violations_of(Simulation(seed, draw)), seed)


def test_deliberate_starvation_is_caught(monkeypatch):
    def draw(rng):
        scenario = Scenario.draw_changing_buffers(rng)
        scenario.faults, scenario.partitions, scenario.replicas, scenario.keys = set(), 3, 1, 1
        scenario.records, scenario.most_disruptions = 150, 1
        scenario.settings |= {"ordering": "key", "concurrency": 16, "batch": None, "buffer": {}}
        return scenario

    def stalls(seed):
        simulation = Simulation(seed, draw)
        with suppress(AssertionError):  # This bug can keep a run from ever finishing.
            simulation.run()
        return list(starved(simulation.history))

    assert not stalls(0)
    stop_reading_main_when_any_partition_has_a_backlog(monkeypatch.setattr)
    assert_caught(stalls, 0, seeds=20)


def ignore_a_pause(patch):
    obey = Admission.obey
    patch(Admission, "obey", lambda self, directed, rest: obey(self, directed._replace(pauses={}), rest))


def never_hold(patch):
    patch(AdaptiveBreaker, "is_holding", lambda *_: False)


def spend_an_attempt_on_a_deferral(patch):
    deferred = Envelope.deferred
    patch(
        Envelope, "deferred", lambda self, *rest: replace(deferred(self, *rest), attempts=self.attempts + 1)
    )


def forget_a_keys_success(patch):
    patch(Leases, "_key_lease", lambda *_: None)


@pytest.mark.parametrize(
    ("bug", "checker", "seed"),
    [
        (ignore_a_pause, "not_held", 4),
        (never_hold, "not_held", 14),
        (spend_an_attempt_on_a_deferral, "deferred_wrongly", 1),
        (forget_a_keys_success, "stale", 7),
    ],
)
def test_a_deliberate_bug_of_incidents_is_caught(monkeypatch, bug, checker, seed):
    bug(monkeypatch.setattr)
    assert_caught(lambda seed: checker in violations_of(Simulation(seed, Scenario.draw_incident)), seed)


def test_a_shared_limit_that_is_deliberately_ignored_is_caught(monkeypatch):
    def draw(rng):
        scenario = Scenario.draw_large_records(rng)
        scenario.is_incident, scenario.records = True, 200
        scenario.settings |= {"shared_rate_limit": f"{SHARED_RATE}/s", "rate_limit": None, "buffer": {}}
        return scenario

    monkeypatch.setattr(SharedRate, "allowance", lambda *_: 1000)
    assert_caught(lambda seed: "not_held" in violations_of(Simulation(seed, draw)), 0, seeds=20)
