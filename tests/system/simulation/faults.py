"""The faults that strike at a moment. Those that befall single writes are in `World`."""

import json

from redrive.core.stored.ledger import Action, Entry
from redrive.core.util.ranges import to_ranges
from tests.system.simulation.replica import Replica


def strike(world):
    kinds = ["restart", "rebalance", *sorted(world.scenario.faults & STRIKES.keys())]
    running = [
        each for each in world.replicas if each.alive and not each.stopping and each.frozen_until <= world.now
    ]
    if running:
        world.faults_struck += 1
        STRIKES[world.rng.choice(kinds)](world, world.rng.choice(running))


def restart(world, replica):
    replica.stopping = True
    replica.engine.stop()
    for id in world.groups.owned_by(replica):
        world.groups.move(id)
    if not replica.positions:
        replica.close()
    world.after(world.rng.random(), _start, world)


def rebalance(world, _replica):
    for id in world.groups.ids:
        if world.rng.random() < 0.5:
            world.groups.move(id)


def crash(world, replica):
    replica.alive = False
    world.after(world.rng.random(), world.groups.expel, replica)
    world.after(world.rng.random(), _start, world)


def zombie(world, replica):
    replica.frozen_until = world.now + world.rng.uniform(1, 4)
    world.after(0.9, world.groups.expel, replica)
    replica.after(0, world.groups.fill)


def new_config(world, replica):
    world.scenario.retune(world.rng)
    restart(world, replica)


def store_outage(world, _replica):
    world.store_back = world.now + world.rng.uniform(0, 3)


def clock_jump(world, _replica):
    world.skew += world.rng.uniform(-5, 5)


def compaction(world, _replica):
    for number in range(world.scenario.partitions):
        records = world.cluster.logs["t", number].records
        latest = {record.key: offset for offset, record in records.items()}
        for offset, record in list(records.items()):
            if record.key is not None and latest[record.key] != offset and world.rng.random() < 0.5:
                world.history.produced[json.loads(records.pop(offset).value)["id"]].compacted = True


def operator(world, _replica):
    id = world.rng.choice([id for id in world.groups.ids if id.level])
    offsets = [offset for offset in world.cluster.logs[id[1:]].records if world.rng.random() < 0.5]
    for offset in offsets:
        world.written[id[1:], offset].hurried = True
    action = world.rng.choice([Action.RUN_NOW, Action.DEAD_LETTER])
    place = {"topic": id.topic, "log": "", "partition": id.number}
    world.commands.append(Entry(action=action, group="g", by="", at=0, offsets=to_ranges(offsets), **place))
    for replica in world.replicas:
        replica.after(world.latency(), replica.engine.commanded, world.commands[-1])


def _start(world):
    world.replicas = [
        *(each for each in world.replicas if each.alive),
        Replica(world, world.scenario.config()),
    ]
    world.groups.fill()


STRIKES = {
    "restart": restart,
    "rebalance": rebalance,
    "crash": crash,
    "zombie": zombie,
    "new config": new_config,
    "store outage": store_outage,
    "store loss": lambda world, _replica: world.lose_store(),
    "clock jump": clock_jump,
    "compaction": compaction,
    "operator": operator,
    "scratch loss": lambda _world, replica: replica.scratch.close(),
}
