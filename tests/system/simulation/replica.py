"""One process: the real engine, with simulated consumers, workers, producer and store client."""

import json
from collections import deque
from random import Random

from redrive import Category
from redrive.adapters.handlers.binding import bind
from redrive.adapters.handlers.handler import Context
from redrive.config.plan import plan_of
from redrive.core.buffer.partition_effects import Commit, Reload, StopFetching
from redrive.core.engine import Engine
from redrive.core.model.failure import Fault
from redrive.core.model.observer import Observer
from redrive.core.model.work import Output
from tests.system.guarantees.history import Called, Content
from tests.system.simulation.cluster import MemoryScratch
from tests.system.simulation.looks import SimulatedLooks
from tests.system.simulation.monitors import MemoryMonitor, ProgressMonitor
from tests.system.simulation.tenants import TenantMonitor

DOWN, REJECTED = Fault(Category.TRANSIENT, "Down"), Fault(Category.BUSINESS, "Rejected")
DRAIN = 5.0


class Replica(Observer):
    def __init__(self, simulation, config):
        self.simulation, self.rng = simulation, simulation.rng
        self.alive, self.stopping, self.frozen_until = True, False, 0
        self.positions, self.not_fetching, self.leaving = {}, set(), {}
        self.scratch = MemoryScratch(full=lambda: simulation.happens("scratch full", 0.4))
        hooks = bind(config, Context(None, None)).hooks
        self._policies = {policy.name: policy for policy in plan_of(config).with_fallbacks}
        self.engine = Engine(
            plan_of(config),
            hooks,
            clock=simulation.clock,
            rng=Random(self.rng.random()),
            observer=self,
            scratch=self.scratch,
        )
        self._requests, self._serving, self._wake_time, self._polling = deque(), False, None, set()
        self._lost_commits, self._assigned_as, self._looks = {}, {}, SimulatedLooks(self, plan_of(config))
        self.ownerships, self.has_stood_still, self.loses_commits = {}, False, False
        self.progress, self._memory = ProgressMonitor(self, config), MemoryMonitor(self, config)
        if retention := simulation.scenario.retention:
            self.engine.retentions_read({topic: retention for topic, _ in simulation.cluster.logs})
        for entry in simulation.commands:
            self.engine.commanded(entry)
        self.holds = simulation.incident and simulation.incident.watch(self, config)
        self.tenants = TenantMonitor(self)
        self._tick()

    def after(self, delay, action, *arguments):
        """Run `action` later, unless the process has died. A frozen process runs it when it wakes."""

        def run():
            if self.alive and self.simulation.now < self.frozen_until:
                self.after(self.frozen_until - self.simulation.now, action, *arguments)
            elif self.alive:
                if self.has_stood_still:
                    self.has_stood_still = False
                    self.engine.may_have_lost_all()
                action(*arguments)
                self._step()

        self.simulation.after(delay, run)

    def assign(self, id):
        inherited = self.simulation.inherited(id)
        self._assigned_as[id] = self.simulation.groups.ownership(id)
        self.positions[id] = inherited.offset
        self.engine.assigned(id, inherited)
        self.poll(id)

    def revoke(self, id, then, within=DRAIN):
        self.leaving[id] = then
        self.engine.revoked([id], self.simulation.clock() + within)

    def close(self):
        self._requests.append(self.engine.close())
        while self._requests:
            self.simulation.serve(self._requests.popleft())
        self.alive = False

    def poll(self, id):
        if id in self.positions and id not in self._polling:
            self._polling.add(id)
            self.after(self.simulation.latency(), self._fetch, id)

    def dropped(self, delivery, envelope, rule):
        id, history = json.loads(delivery.record.value)["id"], self.simulation.history
        history.skips.append((id, envelope.handler, self.simulation.now))
        history.drops.setdefault((id, envelope.handler), self.simulation.now)

    def duplicate(self, delivery, handler):
        self.simulation.history.duplicates.append(
            (json.loads(delivery.record.value)["id"], handler, self.simulation.now)
        )

    def probe_repeated(self, delivery, handler):
        message = json.loads(delivery.record.value)["id"], handler
        calls = (
            each for each in reversed(self.simulation.history.calls) if (each.id, each.handler) == message
        )
        next(each for each in calls if each.replica is self).is_free_probe = True

    def superseded(self, delivery, handler):
        id, history = json.loads(delivery.record.value)["id"], self.simulation.history
        history.superseded.append((id, handler, self.simulation.now))
        history.drops.setdefault((id, handler), self.simulation.now)

    def partition(self, id):
        return self.engine._stages[id.level].get(id)

    def _tick(self):
        self.progress.check()
        if self.simulation.scenario.tenants:
            self.tenants.check()
        self.engine.commit()
        for effect in list(self._lost_commits.values()):
            self._commit(effect)
        self.after(self.rng.uniform(0.05, 1), self._tick)

    def _commit(self, effect):
        """Like the real committer, send a lost commit again later, unless a newer one replaces it."""
        self._lost_commits.pop(effect.partition, None)
        if not self.simulation.commit(self, effect) and not effect.final:
            self._lost_commits[effect.partition] = effect

    def _fetch(self, id):
        self._polling.discard(id)
        log = self.simulation.cluster.logs[id[1:]]
        if id in self.positions and id not in self.not_fetching and self.positions[id] < log.end:
            fetch = log.fetch(id.level, self.positions[id], self.rng.choice([1, 3, 50]))
            self.positions[id] = fetch.end
            self.ownerships |= {(id, each.offset): self._assigned_as[id] for each in fetch.records}
            self._memory.fetch(fetch)
            self.poll(id)

    def _step(self):
        effects = self.engine.step()
        for call in effects.calls:
            self._start(call)
            self.progress.started(call)
        for forward in effects.forwards:
            self.simulation.write(self, forward)
        for output in effects.outputs:
            self.simulation.publish(self, output)
        if effects.requests:
            self._requests.append(effects.requests)
            self._ask()
        for effect in effects.partitions:
            self._obey(effect)
        if self.simulation.clock() >= self.engine.next_look:
            self._looks.begin()
        self._check_wake_time()
        wait = max(min(self.engine.next_step, self.engine.next_look) - self.simulation.clock(), 0) + 1e-6
        if wait < 1 and not (
            self._wake_time and self.simulation.now < self._wake_time <= self.simulation.now + wait
        ):
            self._wake_time = self.simulation.now + wait
            self.after(wait, lambda: None)

    def _check_wake_time(self):
        if "clock jump" in self.simulation.scenario.faults:
            return  # a time that was set before a jump may be any distance off
        now, wakes = self.simulation.clock(), self.engine.next_step
        for stage in self.engine._stages[1:-1]:
            for partition in stage.partitions:
                at_work = partition.tracker.caught_up and not partition.is_revoked
                if at_work and (due := partition.next_due(now)) < wakes:
                    self.simulation.history.overslept.append((partition.id, due, wakes))

    def _obey(self, effect):
        id = effect.partition
        if isinstance(effect, StopFetching):
            self.not_fetching.add(id)
        elif isinstance(effect, Reload):
            self.simulation.groups.move(id)
        elif not isinstance(effect, Commit):
            self.not_fetching.discard(id)
            self.positions[id] = effect.offset
            self.poll(id)
        else:
            self._commit(effect)
            if effect.final:
                del self.positions[id]
                self.not_fetching.discard(id)
                self.simulation.after(0, lambda: self.leaving.pop(id)())

    def _start(self, call):
        policy, simulation, events, faults = self._policies[call.handler], self.simulation, [], []
        tenants = None if policy.fallback_for else simulation.scenario.tenants
        for delivery in call.deliveries:
            script, record = json.loads(delivery.record.value), delivery.record
            attempt = delivery.envelope.attempts + 1 if delivery.envelope else 1
            content = Content(record.key, record.value, tuple(record.headers))
            handler, fallback = policy.fallback_for or policy.name, bool(policy.fallback_for)
            event = Called(
                script["id"],
                handler,
                attempt,
                content,
                self,
                simulation.now,
                simulation.latest_clock,
                replays=delivery.envelope.replays if delivery.envelope else 0,
                fallback=fallback,
            )
            event.batch = call if policy.batch else None
            event.outputs = 0 if fallback else script["outputs"]
            for number in range(event.outputs):
                output = Output(
                    handler, "out", record.key, json.dumps([script["id"], handler, number]).encode(), []
                )
                call.outputs = call.outputs or {}
                call.outputs.setdefault(record.location, []).append(output)
            events.append(event)
            failing = (
                script["odd"] if fallback else attempt <= (script["odd"] if event.replays else script["fail"])
            )
            failing = failing or (tenants and tenants.is_down(script, simulation.now))
            is_rejected = script["reject"] and not (fallback or event.replays)
            faults.append(DOWN if failing else REJECTED if is_rejected else None)
            if simulation.incident and not fallback:
                faults[-1] = simulation.incident.fault(script, event) or faults[-1]
        simulation.history.calls += events
        if self.holds and not policy.fallback_for:
            self.holds.started(call)
        seconds = self.rng.choice([0, 0.01, 0.4]) * self.rng.random()
        if tenants:
            self.tenants.started(call)
            seconds += tenants.seconds(call, simulation.now)
        self.after(seconds, self._end, call, events, faults)

    def _end(self, call, events, faults):
        for delivery in call.deliveries:
            self.simulation.note_if_late(self, delivery)
        if self.simulation.happens("timeouts", 0.2):
            self._time_out(call, events)
            return
        for event, fault in zip(events, faults, strict=True):
            event.ended, event.succeeded = self.simulation.now, fault is None
        self._report(call, faults)

    def _report(self, call, faults):
        self.engine.called(call, faults if any(faults) else None)

    def called(self, call, faults, seconds):
        if self.holds:
            self.holds.ended(call, faults or [None])

    def first_attempts_succeeded(self, results):
        for result in results:
            self.called(*result)

    def _time_out(self, call, events):
        """The call is reported as failed, and its own result is ignored."""
        for event in events:
            event.ended, event.succeeded = self.simulation.now, False
        self._report(call, [DOWN] * len(events))

    def _ask(self):
        if self._requests and not self._serving:
            self._serving = True
            self.after(
                max(self.simulation.store_available_at - self.simulation.now, 0) + self.simulation.latency(),
                self._serve,
            )

    def _serve(self):
        requests = self._requests.popleft()
        # Serving one step's requests at a time cannot keep up with these runs, which measure delays.
        while self._requests and self.simulation.history.healthy:
            requests = requests + self._requests.popleft()
        answers = self.simulation.serve(requests)
        if self.simulation.happens("store outage", 0.05):
            answers = self.simulation.serve(requests)  # the reply was lost, and the client asked again
        self.after(self.simulation.latency(), self._answered, requests, answers)

    def _answered(self, requests, answers):
        self._serving = False
        self.engine.answered(requests, answers)
        self._ask()
