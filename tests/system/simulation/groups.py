"""The group coordinator: who owns which partition, and how it changes hands."""

from collections import Counter

from redrive.core.model.record import PartitionId


class Groups:
    def __init__(self, simulation):
        self._simulation = simulation
        names, count = simulation.names, simulation.scenario.partitions
        levels = range(len(names.stages))
        self.ids = [
            PartitionId(level, names.topic(level, "t"), number) for level in levels for number in range(count)
        ]
        self._owners, self._handovers = {}, Counter()

    def owned_by(self, replica):
        return [id for id, owner in self._owners.items() if owner is replica]

    def ownership(self, id):
        """A number that changes whenever the partition loses its owner."""
        return self._handovers[id]

    def move(self, id):
        """A clean handover, perhaps to the same replica."""
        if owner := self._owners.get(id):
            owner.after(0, self._revoke, owner, id)

    def expel(self, replica):
        """Its session has run out. If it is only frozen, it finds out some time after it wakes."""
        for id in self.owned_by(replica):
            self._free(replica, id)
            replica.after(self._simulation.rng.random(), self._tell_lost, replica, id)

    def fill(self):
        simulation = self._simulation
        for id in self.ids:
            able = [each for each in simulation.replicas if self._can_take(each, id)]
            if id not in self._owners and able:
                self._owners[id] = owner = simulation.rng.choice(able)
                simulation.cluster.join(id.level, id[1:], owner)
                owner.assign(id)

    def _can_take(self, replica, id):
        awake = replica.frozen_until <= self._simulation.now
        return (
            replica.alive
            and awake
            and not replica.stopping
            and id not in {*replica.positions, *replica.leaving}
        )

    def _revoke(self, replica, id):
        if self._owners.get(id) is replica and id not in replica.leaving:
            replica.revoke(id, then=lambda: self._free(replica, id))

    def _tell_lost(self, replica, id):
        if id in replica.positions and self._owners.get(id) is not replica:
            replica.engine.lost([id])
            replica.revoke(id, then=self.fill, within=0)

    def _free(self, replica, id):
        if self._owners.get(id) is replica:
            del self._owners[id]
            self._handovers[id] += 1
            self._simulation.cluster.join(id.level, id[1:], None)
        if replica.stopping and replica.alive and not replica.positions:
            replica.close()
        self.fill()
