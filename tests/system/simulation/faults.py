"""Faults that are injected at a random moment. Faults of single writes are in `Simulation`."""

import json

from redrive.core.stored.ledger import Action, Entry
from redrive.core.util.ranges import to_ranges
from tests.system.simulation.replica import Replica


def inject_fault(simulation):
    kinds = ["restart", "rebalance", *sorted(simulation.scenario.faults & INJECTORS.keys())]
    running = [
        each
        for each in simulation.replicas
        if each.alive and not each.stopping and each.frozen_until <= simulation.now
    ]
    if running:
        simulation.faults_injected += 1
        INJECTORS[simulation.rng.choice(kinds)](simulation, simulation.rng.choice(running))


def restart(simulation, replica):
    replica.stopping = True
    replica.engine.stop()
    for id in simulation.groups.owned_by(replica):
        simulation.groups.move(id)
    if not replica.positions:
        replica.close()
    simulation.after(simulation.rng.random(), _start, simulation)


def rebalance(simulation, _replica):
    for id in simulation.groups.ids:
        if simulation.rng.random() < 0.5:
            simulation.groups.move(id)


def crash(simulation, replica):
    replica.alive = False
    simulation.after(simulation.rng.random(), simulation.groups.expel, replica)
    simulation.after(simulation.rng.random(), _start, simulation)


def crash_after_lost_commits(simulation, replica):
    replica.loses_commits = True
    replica.after(simulation.rng.uniform(0.5, 2), crash, simulation, replica)


def zombie(simulation, replica):
    replica.frozen_until = simulation.now + simulation.rng.uniform(1, 4)
    simulation.after(0.9, simulation.groups.expel, replica)
    replica.progress.reset()
    # Sometimes the group expels a process that has not stood still for long enough to know it.
    replica.has_stood_still = simulation.rng.random() < 0.7
    replica.after(0, simulation.groups.fill)


def new_config(simulation, replica):
    simulation.scenario.retune(simulation.rng)
    restart(simulation, replica)


def store_outage(simulation, _replica):
    simulation.store_available_at = simulation.now + simulation.rng.uniform(0, 3)


def clock_jump(simulation, _replica):
    simulation.skew += simulation.rng.uniform(-5, 5)


def compaction(simulation, _replica):
    for number in range(simulation.scenario.partitions):
        records = simulation.cluster.logs["t", number].records
        latest = {record.key: offset for offset, record in records.items()}
        for offset, record in list(records.items()):
            if record.key is not None and latest[record.key] != offset and simulation.rng.random() < 0.5:
                simulation.history.produced[json.loads(records.pop(offset).value)["id"]].compacted = True


def operator(simulation, _replica):
    id = simulation.rng.choice([id for id in simulation.groups.ids if id.level])
    offsets = [
        offset for place, offset in simulation.written if place == id[1:] and simulation.rng.random() < 0.5
    ]
    for offset in offsets:
        simulation.written[id[1:], offset].forced = True
    action = simulation.rng.choice([Action.RUN_NOW, Action.DEAD_LETTER])
    place = {"topic": id.topic, "topic_id": "", "partition": id.number}
    simulation.commands.append(
        Entry(action=action, group="g", by="", at=0, offsets=to_ranges(offsets), **place)
    )
    for replica in simulation.replicas:
        replica.after(simulation.latency(), replica.engine.commanded, simulation.commands[-1])


def _start(simulation):
    simulation.replicas = [
        *(each for each in simulation.replicas if each.alive),
        Replica(simulation, simulation.scenario.config()),
    ]
    simulation.groups.fill()


INJECTORS = {
    "restart": restart,
    "rebalance": rebalance,
    "crash": crash,
    "crash after lost commits": crash_after_lost_commits,
    "zombie": zombie,
    "new config": new_config,
    "store outage": store_outage,
    "store loss": lambda simulation, _replica: simulation.lose_store(),
    "clock jump": clock_jump,
    "compaction": compaction,
    "operator": operator,
    "scratch loss": lambda _simulation, replica: replica.scratch.close(),
}
