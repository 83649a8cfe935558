"""Measures the default breakers in incidents, on virtual time: python -m benchmarks.outage"""

from random import Random

from benchmarks.virtual_service import EPOCH, VirtualService
from redrive import Category
from redrive.core.model.failure import Fault
from redrive.core.stored.control import ControlAction, Directive

DOWN, BUG = Fault(Category.TRANSIENT, "ConnectionError"), Fault(Category.POISON, "KeyError")
LEVELS_ALONE = {"breaker": {"adaptive": False}}


def outage(fault=DOWN, *, seconds=7200, per_second=50, keys=None, ignored=0, settings=None, apart=False):
    """Every call fails for `seconds`, while records keep coming. One event in `ignored` still succeeds."""

    def outcome(number):
        return fault if service.now < seconds and not (ignored and number % ignored == 0) else None

    service = VirtualService(outcome, settings or {}, apart=apart)
    service.send_steadily(per_second, seconds, keys)
    service.run()
    assert len(service.handled_at) + service.dead_letters == len(service.sent_at)
    newest, overtaken = {}, 0
    for number in service.handled_at if keys else ():
        overtaken += number < newest.get(number % keys, 0)
        newest[number % keys] = number
    return {
        "failed calls": service.failed_calls.total(),
        "dead letters": service.dead_letters,
        "out of order": overtaken,
        "seconds to recover": round(max(service.handled_at.values(), default=seconds) - seconds),
    }


def bad_on_an_idle_service(bad=10):
    service = VirtualService(lambda _: BUG, {})
    service.send(bad)
    while service.dead_letters < bad:
        service.run(1)
    return {"seconds until all are dead letters": round(service.now)}


def bad_then_healthy(fault=DOWN, *, bad=200, healthy=20, settings=None):
    service = VirtualService(lambda number: fault if number < bad else None, settings or {})
    service.send(bad + healthy)
    service.run()
    wait = service.longest_wait(range(bad, bad + healthy))
    return {"longest wait": round(wait, 1), "dead letters": service.dead_letters}


def bad_then_steady(fault=DOWN, *, bad=5000, per_second=50, seconds=60):
    service = VirtualService(lambda number: fault if number < bad else None, {})
    service.send(bad)
    service.send_steadily(per_second, seconds)
    return {"longest wait": round(service.longest_wait(range(bad, len(service.sent_at))), 1)}


def partial_failure(fails, seconds=20):
    """Compares the successes in a backlog with those under the levels' breakers alone."""

    def successes(settings):
        rng = Random(0)
        service = VirtualService(lambda number: DOWN if fails(number, rng) else None, settings)
        service.send(1600 * seconds)
        service.run(seconds)
        return len(service.handled_at)

    return {"percent of the throughput": round(100 * successes({}) / successes(LEVELS_ALONE), 1)}


def at_random(_number, rng):
    return rng.random() < 0.3


def one_tenant(number, _rng):
    return number % 10 == 0


def beside_the_plain_ladder(**case):
    """Jitter is off, because it would move dead letters across the end of the outage by chance."""
    plain = {"retry_levels": [{"enable_jitter": False}] * 4}
    return {
        "dead letters": outage(**case, settings=plain)["dead letters"],
        "on the plain ladder": outage(**case, settings=plain | LEVELS_ALONE)["dead letters"],
    }


def longer_than_the_buffer(buffer=1000):
    """An operator runs `resume --breaker --for 10m` five minutes into a bad run of three buffers."""
    bad, settings = 3 * buffer, {"buffer": {"records": buffer}}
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
    "The same, with ten keys": lambda: outage(keys=10),
    "Two-hour outage at a record a minute": lambda: outage(per_second=1 / 60),
    "The same, with ten keys in turn": lambda: outage(per_second=1 / 60, keys=10),
    "KeyError on every record for 30 minutes": lambda: outage(BUG, seconds=1800),
    "The same, at a record a minute": lambda: outage(BUG, seconds=1800, per_second=1 / 60),
    "Two-hour outage, one event in 50 ignored": lambda: beside_the_plain_ladder(per_second=0.1, ignored=50),
    "One bad record, then 20 healthy": lambda: bad_then_healthy(bad=1),
    "Ten bad records on an idle service": bad_on_an_idle_service,
    "200 bad records, then 20 healthy": bad_then_healthy,
    "5,000 bad, then 50 healthy a second": bad_then_steady,
    "30% of calls fail at random": lambda: partial_failure(at_random),
    "One tenant of ten is down": lambda: partial_failure(one_tenant),
    "Two-hour outage at a record a second, stages apart": lambda: beside_the_plain_ladder(
        per_second=1, apart=True
    ),
    "A bad run longer than the buffer": longer_than_the_buffer,
}

if __name__ == "__main__":
    for name, case in CASES.items():
        print(f"{name}: {case()}", flush=True)
