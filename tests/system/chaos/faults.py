"""The faults. Each heals itself; they overlap, except where two want the same target."""

import signal
import threading
import time
from collections import defaultdict
from itertools import cycle, islice

from tests.system.chaos.deployment import SESSION, start_together

# Replica 0 is never ended, so that it has time to leak.
MORTAL = [1, 2]


class Faults:
    def __init__(self, deployment):
        self._deployment = deployment
        self._proxies = deployment.proxies
        self._turn = defaultdict(threading.Lock)

    def kill_replica(self, rng):
        with self._turn[slot := rng.choice(MORTAL)]:
            self._deployment.alive(slot).crash()
            self._deployment.start(slot)

    def freeze_replica(self, rng):
        """For longer than its session and its leases, so that it wakes as a zombie."""
        with self._turn[slot := rng.randrange(3)]:
            replica = self._deployment.alive(slot)
            replica.send_signal(signal.SIGSTOP)
            time.sleep(SESSION + rng.uniform(0.5, 2))
            replica.send_signal(signal.SIGCONT)

    def restart_replicas(self, _):
        for slot in MORTAL:
            with self._turn[slot]:
                self._deployment.restart(slot)

    def kill_leader(self, _):
        with self._turn["brokers"]:
            leader = self._deployment.leader()
            leader.kill()
            time.sleep(SESSION)
            leader.start()
            self._deployment.wait_for_brokers()

    def kill_all_brokers(self, _):
        with self._turn["brokers"]:
            for broker in self._deployment.brokers:
                broker.kill()
            start_together(self._deployment.brokers)
            self._deployment.wait_for_brokers()

    def kill_redis(self, rng):
        """It comes back empty."""
        with self._turn["redis-server"]:
            self._deployment.redis.kill()
            time.sleep(rng.uniform(0.2, 2))
            self._deployment.redis.start()

    def cut_connections(self, rng):
        self._disturb(rng, self._proxies.cut)

    def lose_replies(self, rng):
        self._disturb(rng, self._proxies.muted)

    def delay_replies(self, rng):
        self._disturb(rng, lambda name: self._proxies.delayed(name, rng.randrange(100, 800)))

    def _disturb(self, rng, disturbance):
        with self._turn[name := rng.choice(self._proxies.names)], disturbance(name):
            time.sleep(rng.uniform(0.5, 3))


# Shares of a long round. A broker takes many seconds of processor time to start, so few are killed.
SHARES = {
    Faults.kill_replica: 14,
    Faults.cut_connections: 22,
    Faults.freeze_replica: 8,
    Faults.kill_redis: 10,
    Faults.delay_replies: 22,
    Faults.restart_replicas: 5,
    Faults.lose_replies: 15,
    Faults.kill_leader: 3,
    Faults.kill_all_brokers: 1,
}


def schedule(count, rng):
    """Every kind once, then the rest by their shares."""
    if count <= len(SHARES):
        return list(SHARES)[:count]
    rest = [fault for fault, share in SHARES.items() for _ in range(share - 1)]
    rng.shuffle(rest)
    chosen = [*SHARES, *islice(cycle(rest), count - len(SHARES))]
    rng.shuffle(chosen)
    return chosen
