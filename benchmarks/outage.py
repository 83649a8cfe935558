"""Measures the adaptive breaker in incidents, on virtual time: python -m benchmarks.outage"""

from random import Random

from benchmarks.virtual_service import EPOCH, VirtualService
from redrive import Category
from redrive.core.model.failure import Fault
from redrive.core.stored.control import ControlAction, Directive

DOWN, BUG = Fault(Category.TRANSIENT, "ConnectionError"), Fault(Category.POISON, "KeyError")
ADAPTIVE = {"breaker": {"adaptive": True}}


def outage(fault=DOWN, *, seconds=7200, per_second=50, keys=5000, settings=ADAPTIVE, apart=False):
    """Every call fails for `seconds`, while records keep coming."""
    service = VirtualService(lambda _: fault if service.now < seconds else None, settings, apart=apart)
    service.send_steadily(per_second, seconds, keys)
    service.run()
    assert len(service.handled_at) + service.dead_letters == len(service.sent_at)
    return {
        "failed calls": service.failed_calls.total(),
        "dead letters": service.dead_letters,
        "seconds to recover": round(max(service.handled_at.values(), default=seconds) - seconds),
    }


def bad_then_healthy(fault=DOWN, *, bad=200, healthy=20, settings=ADAPTIVE):
    service = VirtualService(lambda number: fault if number < bad else None, settings)
    service.send(bad + healthy)
    service.run()
    wait = service.longest_wait(range(bad, bad + healthy))
    return {"longest wait": round(wait, 1), "dead letters": service.dead_letters}


def bad_then_steady(fault=DOWN, *, bad=5000, per_second=50, seconds=60):
    service = VirtualService(lambda number: fault if number < bad else None, ADAPTIVE)
    service.send(bad)
    service.send_steadily(per_second, seconds)
    return {"longest wait": round(service.longest_wait(range(bad, len(service.sent_at))), 1)}


def partial_failure(fails, seconds=20):
    """Compares the successes in a backlog with those under the default breakers."""

    def successes(settings):
        rng = Random(0)
        service = VirtualService(lambda number: DOWN if fails(number, rng) else None, settings)
        service.send(1600 * seconds)
        service.run(seconds)
        return len(service.handled_at)

    return {"percent of the throughput": round(100 * successes(ADAPTIVE) / successes({}), 1)}


def at_random(_number, rng):
    return rng.random() < 0.3


def one_tenant(number, _rng):
    return number % 10 == 0


def beside_the_plain_ladder(**case):
    """Jitter is off, because it would move dead letters across the end of the outage by chance."""
    plain = {"retry_levels": [{"enable_jitter": False}] * 4}
    return {
        "dead letters": outage(**case, settings=plain | ADAPTIVE)["dead letters"],
        "on the plain ladder": outage(**case, settings=plain)["dead letters"],
    }


def longer_than_the_buffer(buffer=1000):
    """An operator runs `resume --breaker --for 10m` five minutes into a bad run of three buffers."""
    bad, settings = 3 * buffer, ADAPTIVE | {"buffer": {"records": buffer}}
    service = VirtualService(lambda number: BUG if number < bad else None, settings)
    service.send(bad + 20)
    service.run(300)
    [engine], at = service.engines, int((EPOCH + service.now) * 1000)
    snapshot, handled_before = engine.snapshot(), len(service.handled_at)
    directive = {"group": "g", "by": "", "id": "", "sequence": 1, "at": at, "until": at + 600_000}
    engine.obey(Directive(action=ControlAction.BYPASS, **directive))
    service.run(600)
    return {
        "held with a full buffer": bool(snapshot.holds) and snapshot.partitions[0].buffer_used > 0.75,
        "healthy handled before": handled_before,
        "seconds after the directive": round(service.longest_wait(range(bad, bad + 20)) - 300, 1),
        "dead letters": service.dead_letters,
    }


CASES = {
    "Two-hour outage at 50 records a second": outage,
    "KeyError on every record for 30 minutes": lambda: outage(BUG, seconds=1800),
    "200 bad records, then 20 healthy": bad_then_healthy,
    "5,000 bad, then 50 healthy a second": bad_then_steady,
    "30% of calls fail at random": lambda: partial_failure(at_random),
    "One tenant of ten is down": lambda: partial_failure(one_tenant),
    "Two-hour outage at a record a minute": lambda: beside_the_plain_ladder(per_second=1 / 60),
    "Two-hour outage at a record a second, stages apart": lambda: beside_the_plain_ladder(
        per_second=1, apart=True
    ),
    "A bad run longer than the buffer": longer_than_the_buffer,
}

if __name__ == "__main__":
    for name, case in CASES.items():
        print(f"{name}: {case()}", flush=True)
