"""Results that are reported together must have the effect that they have one by one."""

from random import Random

import pytest

from redrive.runtime.telemetry.counters import Counters
from tests.support.engine_driver import DOWN, EngineDriver


def run(seed, settings, report):
    rng, driver, history = Random(seed), EngineDriver(observer_for=Counters, **settings), []
    for _ in range(60):
        driver.feed(*rng.choices("abcdefghijklmnopqrstuvwxyz", k=20), number=rng.randrange(2))
        failing, seconds = rng.choice([0, 0, 0.3, 1]), rng.choice([2**-12, 2**-9])
        ended, driver.running = driver.running, []
        results = [
            (
                call,
                [DOWN] * len(call.deliveries) if rng.random() < failing else None,
                rng.choice([0, seconds]),
            )
            for call in ended
        ]
        report(driver.engine, results)
        driver.step(1)
        while driver.forwards:
            driver.acknowledge()
        history.append((driver.offsets(), driver.engine.snapshot()))
    return history, [family.samples for family in driver.observer.families()]


def one_by_one(engine, results):
    for result in results:
        engine.called(*result)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "settings",
    [{}, {"rate_limit": "auto"}, {"tenant": "key"}, {"batch": {"size": 3}}, {"idempotency": {}}],
    ids=str,
)
def test_reporting_results_together_changes_no_call_state_or_metric(seed, settings):
    history, metrics = run(seed, settings, lambda engine, results: engine.all_called(results))
    assert (history, metrics) == run(seed, settings, one_by_one)
    assert sum(len(offsets) for offsets, _ in history) > 100
