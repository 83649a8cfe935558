"""Drives the engine by hand: the test plays Kafka and the workers, one event at a time."""

from random import Random

from redrive import Category, Config
from redrive.adapters.handlers.binding import bind
from redrive.adapters.handlers.handler import Context
from redrive.adapters.store.memory import MemoryStore
from redrive.config.plan import plan_of
from redrive.core.blocking.look import Look
from redrive.core.engine import Engine
from redrive.core.model.envelope import Envelope
from redrive.core.model.failure import Fault
from redrive.core.model.observer import Observer
from redrive.core.model.record import Origin, PartitionId
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.header_writer import write_block
from redrive.testing.memory import MemoryLog

START = 1_800_000_000.0
DOWN = Fault(Category.TRANSIENT, "ConnectionError", "down")
REJECTED = Fault(Category.BUSINESS, "BusinessError", "no")


def retry_headers(due, group="g", handler="default", attempts=1, **changes):
    envelope = Envelope(
        group, handler, Origin("t", 0, 0, 0), attempts, failures=(DOWN.at(START),), due=int(due * 1000)
    )
    headers = dict(write_block(envelope)) | {f"redrive-{name}": value for name, value in changes.items()}
    return [(name, value) for name, value in headers.items() if value is not ...]


class EngineDriver:
    def __init__(self, scratch=None, seed=0, observer_for=lambda _plan: Observer(), **settings):
        self.now = START
        self.clock = lambda: self.now
        config = Config(
            **{
                "group": "g",
                "topics": ["t"],
                "ordering": "key",
                **({} if "handlers" in settings else {"handler": print}),
                **settings,
            }
        )
        self.plan = plan_of(config)
        self.store = config.idempotency and MemoryStore(config.idempotency, lambda: self.now)
        bound = bind(config, Context(lambda: self.now, None))
        self.handlers = bound.handlers
        self.observer = observer_for(self.plan)
        self.engine = Engine(
            self.plan,
            bound.hooks,
            clock=lambda: self.clock(),
            rng=Random(seed),
            observer=self.observer,
            scratch=scratch,
        )
        self.found = Look()
        self.logs, self.running, self.forwards, self.outputs, self.effects = {}, [], [], [], []

    def id(self, level=0, number=0):
        return PartitionId(level, self.plan.names.topic(level, "t"), number)

    def assign(self, level=0, number=0, inherited=None):
        id = self.id(level, number)
        self.logs.setdefault(id, MemoryLog(id.topic, number))
        self.engine.assigned(id, inherited or Checkpoint(0))
        self.look(self.found)

    def look(self, found):
        """Make a look that finds this."""
        self.found = found
        self.engine.begin_look()
        self.engine.looked(found)

    def feed(self, *keys, level=0, number=0, headers=(), value=b"{}"):
        id = self.id(level, number)
        if id not in self.logs:
            self.assign(level, number)
        log = self.logs[id]
        start = log.end
        for key in keys:
            log.append(key and key.encode(), value, headers, self.now)
        self.engine.fetched(log.fetch(level, start, len(keys)))
        self.step()

    def step(self, seconds=0):
        self.now += seconds
        effects = self.engine.step()
        self.running += effects.calls
        self.forwards += effects.forwards
        self.outputs += effects.outputs
        self.effects += effects.partitions
        if effects.requests:
            self.engine.answered(effects.requests, self.store.serve(effects.requests))
            self.step()
        return effects

    def offsets(self, level=0):
        """The offsets of a stage's records that are in a call now."""
        return [
            each.record.offset for call in self.running for each in call.deliveries if each.level == level
        ]

    def end(self, offset, fault=None, level=0):
        """End the call that starts with this record."""
        firsts = {
            (call.deliveries[0].record.offset, call.deliveries[0].level): call for call in self.running[::-1]
        }
        call = firsts[offset, level]
        self.running.remove(call)
        self.engine.called(call, fault and [fault] * len(call.deliveries))
        self.step()

    def run_call(self):
        """Make the oldest running call with the real handler, and report its result."""
        call = self.running.pop(0)
        self.engine.called(call, self.handlers[call.handler].run(call))
        self.step()

    def acknowledge(self):
        self.engine.forwarded(self.forwards.pop(0))
        self.step()

    def refuse(self, too_large=False):
        self.engine.refused(self.forwards.pop(0), "refused", too_large)
        self.step()

    def partition(self, level=0, number=0):
        return self.engine._stages[level].get(self.id(level, number))

    def checkpoint(self, level=0, number=0):
        return self.partition(level, number).tracker.checkpoint()
