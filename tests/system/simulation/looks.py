"""A replica's looks. Time passes between their requests, and the other stages go on meanwhile."""

from redrive.core.blocking.copies import Log
from redrive.core.blocking.looker import Looker


class SimulatedLooks:
    def __init__(self, replica, plan):
        self._replica, self._simulation = replica, replica.simulation
        self._levels = {plan.names.stage_group(level): level for level in range(len(plan.names.stages))}
        self._looker = Looker(plan, self)

    def begin(self):
        self._replica.engine.begin_look()
        self._replica.after(self._simulation.latency(), self._go_on, self._looker.steps())

    def _go_on(self, steps):
        look, simulation = next(steps), self._simulation
        delay = simulation.latency() + 0.7 * simulation.happens("slow looks", 0.15)
        if look is None:
            self._replica.after(delay, self._go_on, steps)
        else:
            self._replica.after(delay, self._replica.engine.looked, look)

    def commits(self, group, refs):
        return {ref: self._simulation.cluster.committed(self._levels[group], ref) for ref in refs}

    def marks(self):
        return list(self._simulation.operator.marks)

    def logs(self, topics):
        logs = self._simulation.cluster.logs
        return {ref: Log("", 0, log.end) for ref, log in logs.items() if ref[0] in topics}

    def read(self, logs):
        for ref, log in logs.items():
            yield from self._simulation.cluster.logs[ref].fetch(0, log.first, log.end - log.first).records
