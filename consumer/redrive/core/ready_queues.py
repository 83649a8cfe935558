"""Makes the ready queues: plain ones, or fair ones for a handler that has tenants."""

from collections.abc import Callable
from functools import partial
from random import Random

from redrive.core.buffer.partition import Partition
from redrive.core.dispatch.fair_queue import FairQueue
from redrive.core.dispatch.tenants import Tenants
from redrive.core.dispatch.traffic import Traffic
from redrive.core.hooks import Hooks
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Plan
from redrive.core.queues.key_queues import Keys
from redrive.core.queues.ready_queue import ReadyQueue, ReadyQueues
from redrive.core.util.timers import Timers


def ready_queues(
    plan: Plan,
    hooks: Hooks,
    traffic: Traffic,
    timers: Timers,
    observer: Observer,
    clock: Callable[[], float],
    rng: Random,
) -> ReadyQueues:
    """Make the queues of every handler and fallback."""
    keys: dict[Partition, Keys] | None = {} if sum(map(plan.shares_keys, plan.policies)) > 1 else None
    queues = {}
    for policy in plan.with_fallbacks:
        make: Callable[..., ReadyQueue] = ReadyQueue
        if policy.tenant:
            tenants = Tenants(policy, plan.names, traffic, observer, rng)
            make = partial(
                FairQueue, tenants=tenants, decoders=hooks.payloads[policy.name], timers=timers, clock=clock
            )
        queues[policy.name] = [
            make(policy, level, plan, keys if level == MAIN and plan.shares_keys(policy) else None)
            for level in range(len(plan.names.stages))
        ]
    return queues
